"""Prints, as JSON, messages that Confluent's client has serialized, and the Avro schemas that it registered."""

import json
import sys
import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from grpc_tools import protoc

AT = datetime(2026, 3, 1, 14, 30, 0, 120_000, UTC)
CONTEXT = SerializationContext("views", MessageField.VALUE)
ITEM = {"type": "record", "name": "Item", "fields": [{"name": "sku", "type": "string"}]}
FIRST = {"user": ("string", "zoë"), "number": ("int", -7)}
SECOND = {
    "kind": ({"type": "enum", "name": "Kind", "symbols": ["PAGE", "PURCHASE"]}, "PURCHASE"),
    "items": ({"type": "array", "items": ITEM}, [{"sku": "a"}, {"sku": "b"}]),
    "scores": ({"type": "map", "values": "double"}, {"x": 1.5}),
    "at": ({"type": "long", "logicalType": "timestamp-millis"}, AT),
    "day": ({"type": "int", "logicalType": "date"}, date(2026, 3, 1)),
    "price": ({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}, Decimal("-12.50")),
    "referrer": (["null", "string"], None),
    "number": ("long", 2**53 + 1),
    "user": (["null", "string"], "bo"),
}


def avro(registry: SchemaRegistryClient, fields: dict[str, tuple[object, object]]) -> dict[str, object]:
    typed = [{"name": name, "type": kind} for name, (kind, _) in fields.items()]
    schema = json.dumps({"type": "record", "name": "View", "fields": typed})
    message = AvroSerializer(registry, schema)({name: value for name, (_, value) in fields.items()}, CONTEXT)
    return {"id": int.from_bytes(message[1:5]), "schema": schema, "bytes": list(message)}


def protobuf(registry: SchemaRegistryClient, folder: str) -> dict[str, list[int]]:
    includes = [f"-I{Path(__file__).parent}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
    outputs = [f"--python_out={folder}", f"--descriptor_set_out={folder}/set", "--include_imports"]
    protoc.main(["protoc", *includes, *outputs, "view.proto"])
    sys.path.append(folder)
    from view_pb2 import View

    view = View(user="zoë", number=-7, kind="PURCHASE", items=[{"sku": "a"}, {"sku": "b"}], scores={"x": 2}, at=AT)
    framed = ProtobufSerializer(View, registry, {"use.deprecated.format": False})(view, CONTEXT)
    parts = {"plain": view.SerializeToString(), "framed": framed, "descriptors": Path(folder, "set").read_bytes()}
    return {name: list(part) for name, part in parts.items()}


def main() -> None:
    registry = SchemaRegistryClient.new_client({"url": "mock://"})
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps({"avro": [avro(registry, FIRST), avro(registry, SECOND)], **protobuf(registry, folder)}))


main()
