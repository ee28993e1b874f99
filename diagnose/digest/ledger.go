package digest

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func encodeSharedLedger(v diagnose.SharedLedger) sharedLedger {
	return sharedLedger{Ledger: encodeLedger(v.Ledger), Host: v.Host}
}

func decodeSharedLedger(v sharedLedger) diagnose.SharedLedger {
	return diagnose.SharedLedger{Ledger: decodeLedger(v.Ledger), Host: v.Host}
}

func encodeLedger(v diagnose.Ledger) ledger {
	return ledger{
		Scope: string(v.Scope), Subject: v.Subject, Device: v.Device, Time: v.Time, Age: int64(v.Age), Total: encodeLine(v.Total),
		Lines: each(v.Lines, encodeLine), Since: v.Since, Figures: v.Figures, Note: v.Note,
	}
}

func decodeLedger(v ledger) diagnose.Ledger {
	return diagnose.Ledger{
		Scope: record.Scope(v.Scope), Subject: v.Subject, Device: v.Device, Time: v.Time, Age: time.Duration(v.Age),
		Total: decodeLine(v.Total), Lines: each(v.Lines, decodeLine), Since: v.Since, Figures: v.Figures, Note: v.Note,
	}
}

func encodeLine(v diagnose.Line) line {
	return line{User: encodeUser(v.User), Bytes: v.Bytes, Growth: v.Growth}
}

func decodeLine(v line) diagnose.Line {
	return diagnose.Line{User: decodeUser(v.User), Bytes: v.Bytes, Growth: v.Growth}
}

func encodeUser(v diagnose.User) user {
	return user{Name: v.Name, IsProcess: v.IsProcess, PID: v.PID}
}

func decodeUser(v user) diagnose.User {
	return diagnose.User{Name: v.Name, IsProcess: v.IsProcess, PID: v.PID}
}

func encodeSharedFile(e *encoder, v diagnose.SharedFile) sharedFile {
	return sharedFile{
		File: encodeInode(e, v.SharedFile), Host: v.Host, Phase: v.Phase, Site: encodeFrame(e, v.Site), LeftBehind: v.LeftBehind,
	}
}

func decodeSharedFile(d *decoder, v sharedFile) diagnose.SharedFile {
	return diagnose.SharedFile{
		SharedFile: decodeInode(d, v.File), Host: v.Host, Phase: v.Phase, Site: decodeFrame(d, v.Site), LeftBehind: v.LeftBehind,
	}
}

func encodeInode(e *encoder, v record.SharedFile) inode {
	return inode{
		ID: v.ID, Time: v.Time, Inode: v.Inode, Name: v.Name, Size: v.Size, Creator: v.Creator, Stack: e.stack(v.Stack),
		Mappers: v.Mappers, Holders: v.Holders, Named: v.Named, Gone: v.Gone, Unlink: optional(v.Unlink, encodeUnlink),
		FailedUnlink: optional(v.FailedUnlink, encodeUnlink), FailedUnlinks: v.FailedUnlinks,
	}
}

func decodeInode(d *decoder, v inode) record.SharedFile {
	return record.SharedFile{
		ID: v.ID, Time: v.Time, Inode: v.Inode, Name: v.Name, Size: v.Size, Creator: v.Creator, Stack: d.stack(v.Stack),
		Mappers: v.Mappers, Holders: v.Holders, Named: v.Named, Gone: v.Gone, Unlink: optional(v.Unlink, decodeUnlink),
		FailedUnlink: optional(v.FailedUnlink, decodeUnlink), FailedUnlinks: v.FailedUnlinks,
	}
}

func encodeUnlink(v record.Unlink) unlink {
	return unlink{Time: v.Time, PID: v.PID, Program: v.Program, Outside: v.Outside, Errno: v.Errno}
}

func decodeUnlink(v unlink) record.Unlink {
	return record.Unlink{Time: v.Time, PID: v.PID, Program: v.Program, Outside: v.Outside, Errno: v.Errno}
}
