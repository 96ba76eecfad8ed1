from functools import partial

import pytest

from tests.support.boxes import cycle, run
from tests.support.daemon import wait_for


@pytest.fixture
def sh(box):
    return partial(run, box, shell="s")


def test_state_carries_over_and_survives_a_restore(box, sh):
    sh(r"""
        cd /tmp; umask 027; export A=$'two\nlines "q" \\ \xff'; B="it's"
        declare -A m=([k]='v w'); readonly R=1; shopt -s extglob
        f() { case $1 in @(a|b)) echo "f $1";; esac; }; alias hi="echo 'h i'"; unset LANG
        python3 -m venv --without-pip venv; . venv/bin/activate
    """)
    for _ in range(2):
        shown = box.exec(
            "pwd; umask; printenv A; echo $B ${m[k]} $R ${LANG-unset};"
            " shopt -s extglob; f a; hi; which python",
            shell="s",
        )
        assert (
            shown.stdout
            == '/tmp\n0027\ntwo\nlines "q" \\ \ufffd\nit\'s v w 1 unset\nf a\nh i\n/tmp/venv/bin/python\n'
        )
        assert not shown.notices and not shown.stderr
        cycle(box)
    sh("deactivate; unalias hi; unset -f f; R=2")
    assert sh("which python; type -t f hi; echo $R") == "/usr/bin/python\n2\n"
    assert (
        run(box, "pwd; echo ${B-none}")
        == run(box, "pwd; echo ${B-none}", shell="other")
        == "/workspace\nnone\n"
    )


def test_a_plain_sh_keeps_state_too(small):
    run(small, "cd /tmp; export A=\"it's\nso\"; B=2; alias hi='echo hi'; exit 0", shell="s")
    cycle(small)
    assert (
        run(small, "pwd; env | grep -c ^B= ; sh -c 'echo \"$A\"'; echo $B; hi", shell="s")
        == "/tmp\n0\nit's\nso\n2\nhi\n"
    )


def test_no_command_poisons_the_next(box, sh):
    codes = [box.exec(command, shell="s").exit_code for command in ("A=1; exit 7", "B=2; set -eu; false")]
    assert codes == [7, 1]
    assert sh("false; echo ok $A $B") == "ok 1 2\n"
    sh("set -o posix; IFS=:; PATH=/nowhere; declare() { :; }; cd() { :; }; printf() { :; }; exec >/dev/null")
    assert sh("echo $A; C=3") + sh("echo $C") == "1\n3\n"


def test_exec_and_timeouts_leave_the_earlier_state(box, sh):
    sh("A=1")
    sh("A=2; exec true")
    assert box.exec("A=3; sleep 100", shell="s", timeout=0.5).timed_out
    assert sh("echo $A") == "1\n"


def test_the_users_traps_work(box, sh):
    result = box.exec("trap 'echo bye $?' EXIT; A=1; (trap 'echo sub' EXIT); exit 4", shell="s")
    assert (result.exit_code, result.stdout) == (4, "sub\nbye 4\n")
    assert sh("f() { trap 'echo left' RETURN; echo in; }; f; trap - EXIT RETURN; B=2") == "in\nleft\n"
    assert sh("trap 'echo failed' ERR; false; echo $A $B") == "failed\n1 2\n"
    assert box.exec("set -x; true", shell="s").stderr == "++ true\n"


def test_a_directory_that_is_gone(box, sh):
    sh("mkdir gone; cd gone; rmdir ../gone")
    result = box.exec("pwd", shell="s")
    assert result.stdout == "/workspace\n" and "/workspace/gone does not exist" in result.notices[0]
    assert not box.exec("pwd", shell="s").notices


def test_a_directory_that_is_closed(box, sh):
    sh("mkdir p; cd p; chmod 644 . /workspace")
    result = box.exec("pwd; chmod 755 /workspace", shell="s")
    assert result.stdout == "/\n" and "/workspace/p is closed to sandbox" in result.notices[0]
    assert sh("pwd") == "/workspace\n"


@pytest.mark.parametrize("state", ["{", '{"function f": "f() {"}'])
def test_broken_state_is_reset(box, sh, state):
    sh("A=1")
    box.write_file("/.sandboxd/shells/s", state, user="root")
    result = box.exec("echo ran; B=2", shell="s")
    assert result.stdout == "ran\n" and "reset" in result.notices[0]
    assert sh("echo $A $B") == "2\n"


def test_only_what_a_call_changed_is_kept(box, sh):
    sh("A=shell")
    assert sh("echo $A $ONCE; pwd", env={"A": "call", "ONCE": "x"}, cwd="/tmp") == "call x\n/tmp\n"
    box.update(env={"NEW": "setting"})
    assert sh("echo $A $ONCE $NEW; pwd") == "shell setting\n/workspace\n"


def test_among_overlapping_calls_the_last_to_finish_wins(box, sh):
    slow = box.spawn("read; A=slow; f() { echo f; }", shell="s", keep_stdin_open=True)
    sh("A=quick; B=quick; g() { echo g; }")
    box.write_stdin(slow.id, "\n")
    wait_for(lambda: box.command(slow.id).state == "finished")
    assert sh("echo $A $B; f; g") == "slow quick\nf\ng\n"


@pytest.mark.parametrize("env", [{"POSIXLY_CORRECT": "1"}, {"SHELLOPTS": "posix"}, {"BASH_ENV": "/tmp/env"}])
def test_bash_in_posix_mode_runs_commands_and_keeps_its_state(box, env):
    box.write_file("/tmp/env", "set -o posix\n")
    assert box.exec("shopt -qo posix && echo plain", env=env).stdout == "plain\n"
    box.exec("KEPT=yes", env=env, shell="s").check()
    assert box.exec("echo $KEPT", env=env, shell="s").stdout == "yes\n"


def test_a_command_with_no_shell_has_nothing_of_a_named_one(box):
    assert box.exec("declare -F; echo ${__sandboxd_exit-}").stdout == "\n"
    box.write_file("/tmp/env", "trap() { echo mine; }\n")
    assert box.exec("trap", env={"BASH_ENV": "/tmp/env"}).stdout == "mine\n"


def test_extglob_carries_over_until_it_is_turned_off(sh):
    sh("shopt -s extglob dotglob\nk() { case $1 in +([0-9])) echo n;; *) echo t;; esac; }")
    for _ in range(2):  # the second call starts as the first did, and reuses its report
        assert sh("k 12; k a; shopt -q dotglob || echo off") == "n\nt\noff\n"
    sh("shopt -u extglob")
    assert sh("k 12") == "t\n"
