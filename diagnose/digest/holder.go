package digest

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func encodeInventory(v diagnose.Inventory) inventory {
	return inventory{
		Time: v.Time, Step: v.Step, Since: v.Since, Objects: v.Objects, Took: int64(v.Took), Note: v.Note,
		Roles: each(v.Roles, encodeRoleSum), Items: each(v.Items, encodeItem), Allocated: each(v.Allocated, encodeAllocated),
		Tensors: each(v.Tensors, encodeTensorGroup),
	}
}

func decodeInventory(v inventory) diagnose.Inventory {
	return diagnose.Inventory{
		Time: v.Time, Step: v.Step, Since: v.Since, Objects: v.Objects, Took: time.Duration(v.Took), Note: v.Note,
		Roles: each(v.Roles, decodeRoleSum), Items: each(v.Items, decodeItem), Allocated: each(v.Allocated, decodeAllocated),
		Tensors: each(v.Tensors, decodeTensorGroup),
	}
}

func encodeAllocated(v record.Allocated) allocated {
	return allocated{Pool: encodePool(v.Pool), Time: v.Time, Bytes: v.Bytes, Blocks: v.Blocks}
}

func decodeAllocated(v allocated) record.Allocated {
	return record.Allocated{Pool: decodePool(v.Pool), Time: v.Time, Bytes: v.Bytes, Blocks: v.Blocks}
}

func encodeRoleSum(v diagnose.RoleSum) roleSum {
	return roleSum{Pool: encodePool(v.Pool), Role: string(v.Role), Bytes: v.Bytes, Blocks: v.Blocks}
}

func decodeRoleSum(v roleSum) diagnose.RoleSum {
	return diagnose.RoleSum{Pool: decodePool(v.Pool), Role: record.Role(v.Role), Bytes: v.Bytes, Blocks: v.Blocks}
}

func encodeItem(v diagnose.Item) item {
	return item{
		Holder: encodeHolder(v.Holder), RoleSum: encodeRoleSum(v.RoleSum), New: v.New, Growth: v.Growth, Unseen: v.Unseen,
		Rest: v.Rest, Foreign: v.Foreign,
	}
}

func decodeItem(v item) diagnose.Item {
	return diagnose.Item{
		Holder: decodeHolder(v.Holder), RoleSum: decodeRoleSum(v.RoleSum), New: v.New, Growth: v.Growth, Unseen: v.Unseen,
		Rest: v.Rest, Foreign: v.Foreign,
	}
}

func encodeHolder(v diagnose.Holder) holder {
	return holder{
		Route: encodeRoute(v.Holder), Common: v.Common, Role: string(v.Role), Blocks: v.Blocks, Types: v.Types,
		Container: v.Container, NewEntries: v.NewEntries, EntriesPerStep: v.EntriesPerStep, Approximate: v.Approximate,
		InStep: v.InStep, Rivals: v.Rivals,
		Reason: string(v.Reason), Message: v.Message, Recorded: v.Recorded,
	}
}

func decodeHolder(v holder) diagnose.Holder {
	return diagnose.Holder{
		Holder: decodeRoute(v.Route), Common: v.Common, Role: record.Role(v.Role), Blocks: v.Blocks, Types: v.Types,
		Container: v.Container, NewEntries: v.NewEntries, EntriesPerStep: v.EntriesPerStep, Approximate: v.Approximate,
		InStep: v.InStep, Rivals: v.Rivals,
		Reason: diagnose.Reason(v.Reason), Message: v.Message, Recorded: v.Recorded,
	}
}

func encodeRoute(v record.Holder) route {
	return route{Kind: string(v.Kind), Path: each(v.Path, encodeLink), Scope: v.Scope, Cycle: v.Cycle}
}

func decodeRoute(v route) record.Holder {
	return record.Holder{Kind: record.Hold(v.Kind), Path: each(v.Path, decodeLink), Scope: v.Scope, Cycle: v.Cycle}
}

func encodeLink(v record.Link) link {
	return link{
		Text: v.Text, Container: v.Container, Length: v.Length, Limit: v.Limit, Type: v.Type, Own: v.Own,
	}
}

func decodeLink(v link) record.Link {
	return record.Link{
		Text: v.Text, Container: v.Container, Length: v.Length, Limit: v.Limit, Type: v.Type, Own: v.Own,
	}
}
