"""The installed plugin, as a test suite meets it. It needs rdmacm-utils and a C compiler."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytest_plugins = ["pytester"]

CHECKOUT = Path(__file__).parents[2]
HEADER = """
import os, socket, time, unittest
import pytest
pytestmark = pytest.mark.verbsim(seeds=1)
"""


@pytest.fixture
def suite(pytester):
    """Runs a module whose tests are all marked. Gives each test's outcome and text."""

    def run(source, *options):
        pytester.makepyfile(test_it=HEADER + source)
        run.output = str(pytester.runpytest_subprocess("--junitxml", "j.xml", *options).stdout)
        run.xml = ElementTree.parse(pytester.path / "j.xml")
        return {case.get("name"): ending(case) for case in run.xml.iter("testcase")}

    def ending(case):
        for child in case:
            if child.tag in ("failure", "error", "skipped"):
                kind = "xfail" if child.get("type") == "pytest.xfail" else child.tag
                return f"{kind}: {child.text or child.get('message')}"
        return "passed"

    return run


def replay(text, *options):
    command = re.search(r"^  replay +(.*)", text, re.MULTILINE)[1]
    command = command.replace(" exec ", " ".join([" exec", *options, ""]), 1)
    return subprocess.run(command, shell=True, cwd="/", capture_output=True, text=True, check=False)


def test_the_manuals_example_passes(pytester):
    page = (CHECKOUT / "docs/pytest.md").read_text()
    pytester.makepyfile(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    pytester.runpytest_subprocess("--strict-markers", "-Werror").assert_outcomes(passed=1)
    assert not list(pytester.path.rglob("*.html"))


def test_a_finding_fails_a_test_that_passes_and_its_command_replays(suite, pytester):
    source = """#include <infiniband/verbs.h>
    int main(void) {
        struct ibv_context *device = ibv_open_device(*ibv_get_device_list(0));
        return !ibv_alloc_pd(device);
    }"""
    pytester.makefile(".c", leak=source)
    subprocess.run(["cc", "-g", "leak.c", "-o", "leak", "-libverbs"], check=True)
    text = suite("""
@pytest.mark.verbsim(seeds=[7], options=["--strict"])
@pytest.mark.parametrize("word", ["it's $(odd)"])
def test_leak(cluster, word):
    cluster.run("host2", "./leak")
""").popitem()[1]
    assert re.match(r"failure: seed 7: .*leak", text) and "leak.c:4" in text
    assert "leak" in Path(re.search(r"^  page +(.*)", text, re.MULTILINE)[1]).read_text()
    again = replay(text)
    assert again.returncode == 1 and "leak" in again.stdout


def test_no_way_of_ending_a_command_hides_its_failure(suite):
    ends = suite("""
CRASH = ["sh", "-c", "kill -SEGV $$"]
ON_TERM = ["sh", "-c", "trap 'kill -ABRT $$' TERM; sleep 99 & wait"]
def test_forgotten(cluster):
    cluster.start("host2", ON_TERM)
def test_terminated(cluster):
    command = cluster.start("host2", CRASH)
    command.terminate()
    command.wait()
def test_block(cluster):
    with cluster.start("host2", ON_TERM):
        pass
def test_missing(cluster):
    cluster.start("host2", "no-such-program").kill()
def test_skipped_later(cluster):
    cluster.start("host2", CRASH)
    pytest.skip()
def test_exit():
    os._exit(0)
@pytest.mark.verbsim(hosts=["a", "b", "c"])
def test_fine(cluster):
    assert socket.gethostname() == "a" and 1 <= time.time() - 1_800_000_000 < 1.1
    assert cluster.run("b", "sh -c 'hostname; echo $X'", env={"X": "x"}).output == "b\\nx\\n"
    assert cluster.run("b", CRASH, check=False).returncode == -11
    cluster.start("b", "sleep 999")
    cluster.start("b", ["sh", "-c", "trap '' TERM; sleep 999"])
    doomed = cluster.start("c", "sleep 999", check=False)
    cluster.fault("crash host=c")
    assert doomed.wait(timeout=1) == -9
    with pytest.raises(ValueError, match="nonsense"):
        cluster.fault("nonsense")
""")
    assert ends.pop("test_fine") == "passed"
    causes = ["signal 6", "signal 11", "signal 6", "no-such-program", "signal 11", "ended before"]
    assert len(ends) == len(causes)
    for text, cause in zip(ends.values(), causes):
        assert text.startswith("failure") and cause in text


def test_outcomes_and_properties_reach_pytest_and_other_plugins(suite, pytester):
    pytester.makeconftest("""
import pytest
def pytest_addoption(parser):
    parser.addoption("--word")
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    report.doc = item.function.__doc__
    setattr(item, f"rep_{report.when}", report)
def pytest_runtest_logreport(report):
    report.doc
@pytest.fixture
def absent():
    pytest.skip("no such adapter")
@pytest.fixture(autouse=True)
def never_outside(request):
    import socket
    assert socket.gethostname() == "host1"
    yield
    request.node.rep_setup
""")
    source = """
def test_skip(absent): pass
@pytest.mark.verbsim(seeds=2)
@pytest.mark.xfail(strict=True, raises=KeyError, reason="rare")
def test_xfail(cluster): {1: 1}[cluster.seed]
@pytest.mark.xfail(strict=True)
def test_xpass(): pass
def test_property(record_property, request, tmp_path, cache):
    record_property("word", request.config.getoption("--word"))
class TestOld(unittest.TestCase):
    def test_unit(self): self.assertEqual(1, 2)
@pytest.mark.verbsim(seeds=0)
def test_no_seed(): pass
@pytest.mark.verbsim(faults=["nonsense"])
def test_bad_fault(): pass
"""
    ends = suite(source, "--word", "test_it.py", "test_it.py")
    expected = {
        "test_skip": "skipped: .*no such adapter",
        "test_xfail": "xfail: rare",
        "test_xpass": "failure: .*XPASS",
        "test_property": "passed",
        "test_unit": "failure: seed 1: AssertionError: 1 != 2",
        "test_no_seed": "failure: .*no seed",
        "test_bad_fault": "failure: .*nonsense",
    }
    for name, pattern in expected.items():
        assert re.match(pattern, ends[name], re.DOTALL), ends[name]
    assert [it.attrib for it in suite.xml.iter("property")] == [
        {"name": "word", "value": "test_it.py"}
    ]


def test_a_seed_is_one_run_however_the_test_is_reached(suite, pytester):
    pytester.makeini("[pytest]\naddopts = -n 1 --ff")
    source = """
@pytest.mark.verbsim(seeds=3, faults="loss rate=0.05 packets=data")
def test_ping(cluster, tmp_path):
    cluster.start("host1", "rping -s -C 5")
    cluster.run("host2", "rping -c -a host1 -C 5")
    assert cluster.seed != 2, f"<{time.time_ns()} {os.getpid()} {os.urandom(4).hex()} {tmp_path}>"
"""
    first = suite(source, "--dist", "loadgroup", "-vx")["test_ping"]
    second = suite(source, "-n0", "-k", "ping", "test_it.py", "--verbsim-seeds", "2..2")[
        "test_ping"
    ]
    replays = [replay(first, "--json") for _ in range(2)]
    texts = [first, second, *(it.stderr for it in replays)]
    assert len({re.search(r"<\d+ .*?>", text)[0] for text in texts}) == 1
    assert replays[0].stdout == replays[1].stdout and '"replayable": true' in replays[0].stdout


def test_nothing_that_a_test_asks_for_is_dropped_in_silence(suite):
    ends = suite("""
@pytest.mark.verbsim(faults="link_down host=host2", options=["--mtu", "1024"])
class TestCut:
    @pytest.mark.verbsim(faults=["timing"], options=["--mtu", "2048"])
    def test_added(self): socket.create_connection(("host2", 7), timeout=1)
@pytest.mark.verbsim(faults=["link_down host=host2 at=5ms for=100ms"])
def test_early(): pass
@pytest.mark.verbsim(faults=["link_down host=host2 for=100ms"])
def test_brief(): pass
@pytest.mark.verbsim(faults=["loss rate=1 at=1005ms"])
def test_unfired(): pass
def test_host(cluster): cluster.run("hots2", "true", check=False)
def test_program(cluster): cluster.run("host2", "no-such-program", check=False)
""")
    assert ends.pop("test_unfired") == "passed"
    assert "FindingWarning: fault_never_fired" in suite.output
    causes = ["timed out", "starts at 1s", "starts at 1s", "no host 'hots2'", "no program"]
    assert len(ends) == len(causes)
    for text, cause in zip(ends.values(), causes):
        assert text.startswith("failure") and cause in text


def test_the_fixture_needs_the_marker(pytester):
    pytester.makepyfile("def test_it(cluster): pass")
    pytester.runpytest_subprocess().stdout.fnmatch_lines(["*needs @pytest.mark.verbsim*"])


def test_the_parameter_that_was_collected_is_the_one_that_runs(suite):
    ends = suite("""
class Case:
    def __init__(self, name): self.name = name
INSIDE = socket.gethostname() == "host1"
def cases(make):
    skipped = {"a": pytest.mark.skip("known")}
    names = "abc" if INSIDE else "bca"
    return [pytest.param(Case(make(it)), marks=skipped.get(it, ())) for it in names]
@pytest.mark.parametrize("case", cases(str))
def test_moved(case): assert case.name != "c"
@pytest.mark.parametrize("case", cases(lambda it: (it, INSIDE)))
def test_moved_and_changed(case): pass
@pytest.mark.parametrize("now", [INSIDE], ids=["a::b[c]"])
def test_changed(now): assert now
@pytest.mark.parametrize("now", [INSIDE])
def test_renamed(now): pass
""")
    assert ends["test_moved[case0]"] == ends["test_changed[a::b[c]]"] == "passed"
    assert re.match(r"failure: seed 1: .*'c' != 'c'", ends["test_moved[case1]"])
    assert ends["test_moved[case2]"].startswith("skipped")
    for name in ("test_moved_and_changed[case0]", "test_renamed[False]"):
        assert re.match("failure: .*other parameters", ends[name])


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_replay_has_the_variables_and_the_addresses_of_its_run(pytester, monkeypatch, workers):
    monkeypatch.delenv("PYTEST_VERSION")
    pytester.makeconftest("import os; os.environ['GROWS'] = os.environ.get('GROWS', '') + 'x'")
    seen = "id(object()), list(os.environ), os.environ['GROWS']"
    pytester.makepyfile(HEADER + f"def test_it(): print('seen', {seen}); 1 / 0")
    first = subprocess.run(
        [sys.executable, "-m", "pytest", workers], capture_output=True, text=True, check=False
    ).stdout
    run, again = (
        re.search(r"^seen .*", it, re.MULTILINE)[0] for it in (first, replay(first).stdout)
    )
    assert run == again and run.endswith(" x")


def test_xfail_does_not_cover_a_test_that_never_ran(suite):
    ends = suite("""
pytestmark = [pytestmark, pytest.mark.xfail(strict=True)]
@pytest.mark.verbsim(faults=["lose rate=0.1"])
def test_fault(): pass
@pytest.mark.verbsim(options=["--clock", "real"])
def test_clock(): pass
@pytest.mark.verbsim(options=["--fault=link_down host=host2 at=5ms"])
def test_option(): pass
def test_known(): os._exit(1)
""")
    assert ends.pop("test_known").startswith("xfail")
    causes = ["lose", "--clock", "--fault"]
    assert len(ends) == len(causes)
    for text, cause in zip(ends.values(), causes):
        assert text.startswith("failure") and cause in text
