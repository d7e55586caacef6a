"""Seeded schemas that mix all keywords over a handful of keys and values, so that their demands overlap and clash."""

KEYS = ["a", "b", "ab"]
SCALARS = [None, True, 0, 1, 2, 3, 1.5, "", "a", "b", "ab", "a1"]
PATTERNS = ["^a", "b$", "^[ab]$", "^a?b?$", r"\d", r"^\D{0,2}$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def tangled_value(rng, depth=2):
    kind = rng.choice([None, list, dict] if depth else [None])
    if kind is list:
        return [tangled_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind is dict:
        return {key: tangled_value(rng, depth - 1) for key in KEYS if rng.random() < 0.5}
    return rng.choice(SCALARS)


def tangled_schema(rng, depth=3):
    def inner():
        return rng.random() < 0.5 if rng.random() < 0.15 else tangled_schema(rng, depth - 1)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    def some(options):
        return rng.sample(options, rng.randint(1, 2))

    def count(*names):
        return lambda: {rng.choice(names): rng.randrange(3)}

    leaves = [
        lambda: {"type": some(TYPES)},
        lambda: {"enum": [tangled_value(rng, 1) for _ in range(3)]},
        lambda: {"const": tangled_value(rng, 1)},
        lambda: {"multipleOf": rng.choice([0.5, 2, 3])},
        lambda: {"pattern": rng.choice(PATTERNS)},
        lambda: {"required": some(KEYS)},
        lambda: {"dependentRequired": {rng.choice(KEYS): some(KEYS)}},
        lambda: {"uniqueItems": True},
        count("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        count("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"),
    ]
    nests = [
        lambda: {rng.choice(["allOf", "anyOf", "prefixItems"]): several()},
        lambda: {"oneOf": several()},
        lambda: {"not": inner()},
        lambda: {"if": inner(), "then": inner(), "else": inner()},
        lambda: {"properties": {key: inner() for key in some(KEYS)}},
        lambda: {"patternProperties": {pattern: inner() for pattern in some(PATTERNS)}},
        lambda: {"dependentSchemas": {rng.choice(KEYS): inner()}},
        lambda: {rng.choice(["items", "additionalProperties", "propertyNames"]): inner()},
        lambda: {rng.choice(["unevaluatedItems", "unevaluatedProperties"]): inner()},
        lambda: {"contains": inner()} | rng.choice([dict, count("minContains", "maxContains")])(),
    ]
    schema = {}
    for _ in range(rng.randint(1, 3)):
        schema |= rng.choice(leaves + nests * depth)()
    return schema
