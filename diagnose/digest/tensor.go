package digest

import "github.com/memphase/memphase/record"

type tensorGroup struct {
	Route   route       `cbor:"route"`
	Role    string      `cbor:"role"`
	Sizes   list[int64] `cbor:"sizes"`
	DType   string      `cbor:"dtype"`
	SavedBy string      `cbor:"saved_by"`
	Module  string      `cbor:"module"`
	Pool    pool        `cbor:"pool"`
	Bytes   int64       `cbor:"bytes"`
	Blocks  int64       `cbor:"blocks"`
}

func encodeTensorGroup(v record.TensorGroup) tensorGroup {
	return tensorGroup{
		Route: encodeRoute(v.Holder), Role: string(v.Role), Sizes: v.Shape.Sizes, DType: v.Shape.DType, SavedBy: v.SavedBy, Module: v.Module,
		Pool: encodePool(v.Pool), Bytes: v.Bytes, Blocks: v.Blocks,
	}
}

func decodeTensorGroup(v tensorGroup) record.TensorGroup {
	tensor := record.Tensor{
		Holder: decodeRoute(v.Route), Role: record.Role(v.Role), Shape: record.Shape{Sizes: v.Sizes, DType: v.DType}, SavedBy: v.SavedBy, Module: v.Module,
	}
	return record.TensorGroup{Tensor: tensor, Pool: decodePool(v.Pool), Bytes: v.Bytes, Blocks: v.Blocks}
}
