"""The protobuf messages of Paddle's files, as far as inference needs them.

They are made at run time in a pool of their own, so they fit any protobuf release and do not clash with Paddle's.
"""

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from trtx_paddle._files import Damage

# "name:number:type", with * for a repeated field. Enums are read as int32, and text as bytes, which protobuf's
# implementations treat alike when it is not UTF-8.
_MESSAGES = {
    "Scalar": "type:1:int32 b:2:bool i:3:int64 r:4:double",
    "Attr": "name:1:bytes type:2:int32 i:3:int32 f:4:float s:5:bytes ints:6:int32* floats:7:float* strings:8:bytes* "
    "b:10:bool bools:11:bool* block_idx:12:int32 l:13:int64 blocks_idx:14:int32* longs:15:int64* float64s:16:double* "
    "var_name:17:bytes vars_name:18:bytes* float64:19:double scalar:20:Scalar scalars:21:Scalar*",
    "Slot": "parameter:1:bytes arguments:2:bytes*",
    "OpDesc": "inputs:1:Slot* outputs:2:Slot* type:3:bytes attrs:4:Attr*",
    "TensorDesc": "data_type:1:int32 dims:2:int64*",
    "DenseDesc": "tensor:1:TensorDesc",
    "VarType": "type:1:int32 dense:3:DenseDesc",
    "VarDesc": "name:1:bytes type:2:VarType persistable:3:bool",
    "BlockDesc": "idx:1:int32 parent_idx:2:int32 vars:3:VarDesc* ops:4:OpDesc*",
    "Version": "version:1:int64",
    "ProgramDesc": "blocks:1:BlockDesc* version:4:Version",
    "ShapeRangeInfo": "name:1:string min_shape:2:int32* max_shape:3:int32* opt_shape:4:int32* "
    "min_value:5:int32* max_value:6:int32* opt_value:7:int32*",
    "ShapeRangeInfos": "shape_range_info:1:ShapeRangeInfo*",
}


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(name: str, data: bytes) -> Any:
    try:
        return message_class(name).FromString(data)
    except message.DecodeError as error:
        raise Damage(f"it is cut short, or is not Paddle's {name}") from error


@functools.cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="trtx_paddle.proto")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for text in fields.split():
            field_name, number, kind = text.rstrip("*").split(":")
            field = described.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if text.endswith("*") else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
