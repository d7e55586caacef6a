"""Python's jsonschema package as the judge of what fits a schema."""

import json
from fractions import Fraction

from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry


def parse(text):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs), text
        return dict(pairs)

    return json.loads(text, object_pairs_hook=without_repeats)


def exact_multiple_of(validator, factor, value, _):
    """The package divides floats, and so finds that 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(factor)) != 0:
        yield ValidationError(f"{value} is not a multiple of {factor}")


def judge_for(schema):
    """A validator of the schema's own draft, which checks every format that the installed packages let it."""
    draft = validators.validator_for(schema, default=Draft202012Validator)
    exact = validators.extend(draft, {"multipleOf": exact_multiple_of})
    return exact(schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)  # Fetches nothing.
