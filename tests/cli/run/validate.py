"""validate.py SCHEMA FILE...: prints `valid`, or the first complaint, for each file."""

import json
import sys
from pathlib import Path

from jsonschema import Draft7Validator

schema, *documents = (json.loads(Path(path).read_bytes()) for path in sys.argv[1:])
Draft7Validator.check_schema(schema)
validator = Draft7Validator(schema)
for document in documents:
    errors = (ascii(error.message) for error in validator.iter_errors(document))
    print(next(errors, "valid"))
