import json
import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import entry_points, version
from pathlib import Path

import pytest

from mlemap import cli

MANUAL_DIRECTORY = Path(__file__).parents[1] / "book/manual"


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command line, and returns its exit status, stdout and stderr."""

    def run_command_line(command_line):
        try:
            status = cli.main(shlex.split(command_line))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run_command_line


@pytest.mark.sweep(stride=4)
@pytest.mark.parametrize("command", ["penalty", "prior", "derive", "settings"])
def test_help_examples_succeed_in_every_format(run_cli, command):
    examples = re.findall(r"(?m)^  mlemap (.*?)(?: --latex| --json)?$", run_cli(f"{command} --help")[1])
    assert examples
    for example in examples:
        _, text, _ = run_cli(example)
        _, latex, _ = run_cli(f"{example} --latex")
        status, data, stderr = run_cli(f"{example} --json")
        assert (status, stderr) == (0, "")
        assert "[proved]" in text and r"\begin{aligned}" in latex
        assert {step["verdict"] for step in json.loads(data)["steps"]} <= {"proved", "assumed"}


@pytest.mark.parametrize(
    ("command_line", "field", "expected"),
    [
        ('penalty "Laplace(0, b)"', "lam", "1/b"),
        ("penalty Normal(0,τ)", "lam", "1/(2*τ**2)"),
        ("prior 3*abs(w)", "name", "Laplace(0, 1/3)"),
        ("prior -log(w)+w", "name", "Gamma(2, 1)"),
        ('derive "k ~ Binomial(9, q); q ~ Beta(2, 2)"', "formulas", {"q": "(k + 1)/11"}),
        ('derive "k ~ Binomial(9, q); q ~ Beta(2, 2)" --mle', "formulas", {"q": "k/9"}),
        ("settings ridge --prior Normal(0,0.5) --sigma 2", "kwargs", {"alpha": 16}),
        ("settings ridge prior=Normal(0,0.5) sigma=2", "kwargs", {"alpha": 16}),
        ("settings lasso -n 10 alpha=0.3 --sigma 2", "name", "Laplace(0, 4/3)"),
        ("settings glmnet lambda=0.1 standardize=FALSE -n100 family=binomial", "name", "Laplace(0, 0.1)"),
    ],
)
def test_json_field_has_expected_value(run_cli, command_line, field, expected):
    assert json.loads(run_cli(f"{command_line} --json")[1])[field] == expected


def test_regression_without_closed_form_prints_its_derivatives(run_cli):
    status, stdout, _ = run_cli('derive "y[i] ~ Poisson(exp(X[i] @ w))"')
    assert status == 1
    assert "The gradient of the log-likelihood is X'*(y - mu), and its Hessian is -X'*S*X." in stdout
    assert stdout.endswith("X'*(y - vector(exp(X[i] @ w), i, n)) = 0\n")


def test_score_equations_are_printed_without_closed_form(run_cli):
    status, stdout, stderr = run_cli('derive "x[i] ~ Cauchy(m, 1)"')
    assert (status, stderr.count("\n")) == (1, 1)
    assert stdout.endswith(" = 0\n") and "No closed form" in stderr and ".equations" not in stderr
    status, stdout, _ = run_cli('derive "y[i] ~ Normal(X[i] @ w, 1); w[j] ~ Laplace(0, b)" --json')
    assert (status, json.loads(stdout)["lam"]["rss"], len(json.loads(stdout)["equations"])) == (1, "2/b", 2)


@pytest.mark.parametrize(
    ("command_line", "expected_status", "expected_message"),
    [
        ("penalty Lapalce(0,1)", 1, "Did you mean Laplace"),
        ('penalty ""', 1, "mlemap: "),
        ("prior -w^2", 1, "No proper prior"),
        ('derive "x[i] ~"', 1, "Cannot read"),
        ("settings torch.AdamW weight_decay=0.1", 1, "no Gaussian prior"),
        ("settings lasso --prior Laplace(0,1) --sigma 1", 1, "needs n"),
        ("settings lasso --prior Laplace(0,1) --sigma -1 -n 5", 1, "sigma must be"),
        ("settings ridge Normal(0,1)", 1, "--prior"),
        ("settings ridge alpha=1 alpha=2", 1, "once"),
        ("settings ridge --prior Normal(0,1) alpha=1", 1, "alpha cannot"),
        ("settings ridge --alpha 1", 2, "--alpha"),
        ("penalty Laplace(0, 1)", 2, "quotes"),
        ("penalty", 2, "required"),
        ("penalty Laplace(0,1) --json --latex", 2, "not allowed"),
        ("penalise x", 2, "invalid choice"),
    ],
)
def test_error_message_has_at_most_two_lines(run_cli, command_line, expected_status, expected_message):
    status, stdout, stderr = run_cli(command_line)
    assert (status, stdout) == (expected_status, "")
    assert expected_message in stderr and "unexpected" not in stderr and stderr.count("\n") <= 2


def test_internal_error_prints_no_traceback(run_cli, monkeypatch):
    monkeypatch.setattr("mlemap.derive.penalties.coerce_prior", lambda _: 1 / 0)
    assert run_cli("penalty Normal(0,1)") == (1, "", "mlemap: unexpected ZeroDivisionError: division by zero\n")


def test_version_and_entry_point(run_cli):
    assert run_cli("--version") == (0, f"mlemap {version('mlemap')}\n", "")
    assert entry_points(group="console_scripts")["mlemap"].load() is cli.main


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], stderr=subprocess.PIPE, encoding="utf-8", **options)


@pytest.mark.parametrize(
    ("command_line", "excluded_module"),
    [
        ("--help", "sympy"),
        ("settings --help", "sympy"),
        ("penalty Laplace(0,b)", "numpy"),
        ("settings Logit alpha=2", "numpy"),
    ],
)
def test_command_does_not_import_unused_modules(command_line, excluded_module):
    process = run_python("-X", "importtime", "-m", "mlemap", *command_line.split(), stdout=subprocess.PIPE, check=True)
    assert "mlemap.cli" in process.stderr and not re.search(rf"(?m)\| +{excluded_module}$", process.stderr)


def test_output_succeeds_with_ascii_encoding():
    process = run_python(
        "-m", "mlemap", "prior", "w^2", stdout=subprocess.PIPE, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (process.returncode, process.stderr) == (0, "") and "Normal(0, " in process.stdout


def test_broken_pipe_exits_silently():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = run_python("-m", "mlemap", "penalty", "Normal(0, 1)", stdout=write_descriptor)
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (141, "")


@pytest.mark.parametrize("page", ["command-line.md", "checking-files.md"])
def test_manual_matches_output(run_cli, page, tmp_path, monkeypatch):
    """In the manual, `...` matches any omitted lines."""
    manual = (MANUAL_DIRECTORY / page).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    for name, content in re.findall(r"(?s)Given this `(\S+)`:\n\n```\w+\n(.*?)```", manual):
        Path(name).write_text(content, encoding="utf-8")
    sessions = re.findall(r"(?s)```console\n\$ mlemap (.*?)\n(.*?)```", manual)
    assert sessions
    for command_line, expected_output in sessions:
        pattern = ".*".join(map(re.escape, expected_output.split("...\n")))
        _, stdout, stderr = run_cli(command_line)
        assert re.fullmatch(pattern, stdout + stderr, re.DOTALL), command_line


@pytest.mark.parametrize(
    ("option", "field", "expected"), [("information", "jeffreys_prior", "1/sqrt(r)"), ("risk", "mse", {"r": "r/n"})]
)
def test_derive_reports_information_and_risk(run_cli, option, field, expected):
    status, stdout, _ = run_cli(f'derive "x[i] ~ Poisson(r)" --{option} --json')
    assert (status, json.loads(stdout)[field]) == (0, expected)
