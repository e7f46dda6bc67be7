import json
from pathlib import Path

import pytest

CLEAN = "state,action,reward,next_state,done\n1,0,10.5,0,1\n0,1,-1,1,0\n"
ROWS = [[1, 0, 10.5, 0, 1], [0, 1, -1, 1, 0]]
TABLE = [[0.0, 0.5 * (-1 + 0.9 * 5.25)], [5.25, 0.0]]


@pytest.fixture
def solve(cli):
    def solve(text, *options):
        Path("rows.txt").write_bytes(text.encode())
        return cli("tabular", "rows.txt", "--alpha", 0.5, "--gamma", 0.9, "--json", *options)

    return solve


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.split("\n", 1)[1],
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        CLEAN.replace(",", "  "),
        "Lab 3, run 2,,,,\n,,,,\n" + CLEAN + ",,,,\n",
        "note,Done,Next State,Reward,Action,State\nfirst,TRUE,,10.5,0,1\n,false,1,\N{MINUS SIGN}1,1,0\n",
        "id,state,action,reward,next_state,done\n#1,1,0,10.5,0,1\n# a, comment\n#2,0,1,-1,1,0",
        json.dumps(ROWS),
        "\ufeff" + json.dumps({"transitions": ROWS}),
        "\n".join(json.dumps(dict(zip(CLEAN.split()[0].split(","), row, strict=True))) for row in ROWS),
    ],
)
def test_table_dialects(text, solve):
    assert json.loads(solve(text).out) == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "0,1,2\n", "line 4 has 3 values"),
        ("0,1,2,0\n" + CLEAN.split("\n", 1)[1], "line 2 has 5 values, and the table has 4"),
        (CLEAN + "\n0,1,lots,0,0\n", "line 5: reward must be a finite number"),
        (CLEAN + '0,1,"1,234",0,0\n', "`reward` holds 1,234, which is ambiguous"),
        (CLEAN.replace("next_state", "then"), "the header must name"),
        (CLEAN + "#N/A,1,2,0,0\n", "line 4: state must be"),
        ("state,action,done,next_state,reward\n1,0,1,0,10.5\n0,1,0,1,1", "line 3: its reward 1 may be cut off"),
        (
            "state,action,done,next_state,reward,time\n1,0,1,0,2,7\n0,1,0,1,1",
            "line 3 has 5 values, and the table has 6 columns; the file may be cut off",
        ),
        ("[[0, 0, 1, 0, 2]]", "row 0: done"),
        ("[[0, 0, 1, 0, 0],]", "not valid JSON"),
        ("[[1e12, 0, 1, 0, 0]]", "num_states"),
        ("", "--states"),
    ],
)
def test_errors_name_the_line(text, message, solve):
    done = solve(text)
    assert done.code == 2 and message in done.err


@pytest.mark.parametrize("reward", ["1,500.5", "1.500,5", "1 500,5"])
def test_grouped_digits(reward, solve):
    assert json.loads(solve(f"0;0;{reward};0;1").out) == [[750.25]]


def test_no_transitions_give_zeros(solve):
    assert json.loads(solve("[]", "--states", 1, "--actions", 2).out) == [[0.0, 0.0]]


def test_one_based_table_without_done_column(solve):
    done = solve("s,a,r,sp\n2,1,10,1\n1,2,0,2\n")
    assert json.loads(done.out) == [[0.0, 2.25], [5.0, 0.0]] and "--count-from 0" in done.err
    assert len(json.loads(solve("s,a,r,sp\n2,1,10,1\n1,2,0,2\n", "--count-from", 0).out)) == 3
