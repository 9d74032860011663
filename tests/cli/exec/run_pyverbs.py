"""Runs the copy of rdma-core's suite in ./tests, and leaves each test's result in results.json."""

import json
import sys
import unittest

sys.path.insert(0, "tests")
from args_parser import parser

parser.parse_args()
import tests

passed = []


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        super().addSuccess(test)
        passed.append(test)


result = unittest.main(
    module=tests, testRunner=unittest.TextTestRunner(resultclass=Result, verbosity=2), exit=False
).result
results = {test.id(): "pass" for test in passed}
results.update({test.id(): "skip" for test, _ in result.skipped})
results.update({test.id(): "fail" for test, _ in result.failures + result.errors})
with open("results.json", "w") as file:
    json.dump(results, file)
