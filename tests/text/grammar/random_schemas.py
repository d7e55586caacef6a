"""Seeded JSON Schemas whose values are all of bounded size, each with one value that fits it."""

import random

KEYS = ["a", "ab", "city", "Name", "x y", "xml:lang", "n:1", "é", "a,b", 'q"', "tags[0]", "", "\n", "type", "$ref"]
SCALARS = [None, True, False, 0, 1, 10, -7, 2.5, "", "a", "ab", "naïve 🦙", 'say "hi"\\', "line\nbreak", "}],"]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.definitions = {}

    def root(self, kind=None):
        schema, value = (kind or Generator.any)(self, 3)
        return schema | {"$defs": self.definitions}, value

    def any(self, depth):
        leaves = [self.integer, self.number, self.string, self.listed, self.simple]
        nests = [self.object, self.object, self.array, self.tuple, self.mapping, self.union, self.tagged, self.merged]
        return self.random.choice(leaves + [*nests, self.reference, self.chain] * (depth > 0))(depth - 1)

    def integer(self, _):
        scale, step = 10 ** self.random.randrange(13), self.random.choice([1, 1, 3, 10])
        value = self.random.randint(-scale, scale) * step
        return {"type": "integer", "multipleOf": step} | self.bounds(
            value, lambda: self.random.randint(1, scale)
        ), value

    def number(self, _):
        scale = 10.0 ** self.random.randrange(-3, 9)
        value = round(self.random.uniform(-scale, scale), 3) + 0.0
        return {"type": "number"} | self.bounds(value, lambda: self.random.uniform(scale / 100, scale)), value

    def bounds(self, value, gap):
        lower = [{}, {"minimum": value}, {"minimum": value - gap()}, {"exclusiveMinimum": value - gap()}]
        upper = [{}, {"maximum": value}, {"maximum": value + gap()}, {"exclusiveMaximum": value + gap()}]
        return self.random.choice(lower) | self.random.choice(upper)

    def counts(self, noun, count):
        return {f"min{noun}": self.random.randint(0, count), f"max{noun}": count + self.random.randrange(3)}

    def string(self, _):
        value = "".join(self.random.choices('abc é日🦙"\\\n{},:', k=self.random.randrange(20)))
        return {"type": self.random.choice(["string", ["string", "null"]])} | self.counts("Length", len(value)), value

    def listed(self, _):
        values = self.random.sample([*SCALARS, [1, "a"], {"k": [None]}], self.random.randint(1, 5))
        return self.random.choice([{"enum": values}, {"const": values[0]}]), values[0]

    def simple(self, _):
        return self.random.choice([({"type": "boolean"}, True), ({"type": "null"}, None)])

    def object(self, depth, keys=KEYS):
        parts = {key: self.any(depth) for key in self.random.sample(keys, self.random.randint(1, 4))}
        value = {key: part[1] for key, part in parts.items() if self.random.random() < 0.8}
        schema = {"type": "object", "properties": {key: part[0] for key, part in parts.items()}}
        schema["required"] = [key for key in value if self.random.random() < 0.7]
        return schema | self.random.choice([{"additionalProperties": False}, {}]), value

    def mapping(self, depth):
        """Keys of any length could go on for ever, so there is only room for the required ones."""
        items, item = self.any(depth)
        keys = self.random.sample(KEYS, self.random.randrange(3))
        schema = {"type": "object", "additionalProperties": items, "required": keys, "maxProperties": len(keys)}
        return schema, dict.fromkeys(keys, item)

    def array(self, depth):
        (items, item), count = self.any(depth), self.random.randrange(3)
        return {"type": "array", "items": items} | self.counts("Items", count), [item] * count

    def tuple(self, depth):
        schemas, values = zip(*(self.any(depth) for _ in range(self.random.randint(1, 3))), strict=True)
        return {"type": "array", "prefixItems": list(schemas), "items": False, "minItems": 1}, list(values)

    def union(self, depth):
        options = [self.any(depth) for _ in range(self.random.randint(2, 3))]
        return {"anyOf": [schema for schema, _ in options]}, self.random.choice(options)[1]

    def tagged(self, depth):
        options = [self.object(depth) for _ in range(self.random.randint(2, 3))]
        for tag, (schema, value) in enumerate(options):
            schema["properties"]["kind"] = {"const": tag}
            schema["required"].append("kind")
            value["kind"] = tag
        return {"oneOf": [schema for schema, _ in options]}, self.random.choice(options)[1]

    def merged(self, depth):
        (first, first_value), (second, second_value) = self.object(depth, KEYS[:7]), self.object(depth, KEYS[7:])
        for part in (first, second):
            part.pop("additionalProperties", None)
        value = first_value | second_value
        return {"allOf": [first, second]} | self.counts("Properties", len(value)), value

    def reference(self, depth):
        schema, value = self.any(depth)
        name = f"d{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/$defs/{name}"}, value

    def chain(self, _):
        """A linked list, which may end at each link."""
        name = f"d{len(self.definitions)}"
        link = {"anyOf": [{"$ref": f"#/$defs/{name}"}, {"type": "null"}]}
        self.definitions[name] = {"type": "object", "properties": {"next": link}, "required": ["next"]}
        return link, {"next": {"next": None}}


def schema_and_value(seed, as_tool):
    return Generator(seed).root(Generator.object if as_tool else None)
