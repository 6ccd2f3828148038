"""`python -m tools.c_tests` builds and runs the C tests."""

from tools.c_build import CBuild
from tools.environment import run

if __name__ == "__main__":
    build = CBuild()
    name = "c_tests.exe" if build.is_for_windows else "c_tests"
    run(build.link(name, build.objects("TEST_FILES"), []).absolute())
