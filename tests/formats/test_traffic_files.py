"""TNTP files, CSV tables and `halfstep traffic`."""

import csv
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs

FILES = {
    "net.tntp": """<NUMBER OF ZONES> 3\t\t
<NUMBER OF NODES>\t\t9
<FIRST THRU NODE> 4
<NUMBER OF LINKS> 5
<ORIGINAL HEADER>~ Tail; Head <any> text
<END OF METADATA>

~\tinit_node\tterm_node\tcapacity\tlength\tfree_flow_time\tb\tpower\tspeed\ttoll\tlink_type\t;
\t1\t7\t1\t2\t0\t0.15\t4\t0\t0\t1\t;
\t7\t2\t1\t2\t1.5\t1\t1\t0\t0\t1\t;
\t7 \t2\t1\t2\t4.5\t0.0E+00\t0\t0\t10\t1\t;
\t1\t3\t1\t2\t0\t0\t0\t0\t0\t1\t;
\t3\t2\t1\t2\t0\t0\t0\t0\t0\t1;""",
    "trips.tntp": """<NUMBER OF ZONES> 3
<TOTAL OD FLOW> 7.5
<END OF METADATA>
~ a comment
Origin \t1
    1 :      2.0;     2 :     5.5 ; 3:0;
Origin 2

Origin 3
""",
    "nodes.tntp": "Node\tX\tY\t;\n1\t0\t0\t;\n2\t2\t0\t;\n3\t1\t1\t;\n7\t1\t-1.5\t;\n",
    "links.csv": "from,to,free_flow_time,capacity,b,power,toll\n"
    "1,7,0,1,0.15,4,0\n7,2,1.5,1,1,1,0\n7,2,4.5,1,0,0,10\n",
    "demand.csv": "origin,destination,demand\n1,1,2\n1,2,5.5\n",
}
EXPECTED_FLOWS = [5.5, 2, 3.5, 0, 0]


@pytest.fixture(autouse=True)
def _create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()


def write_files(transform=lambda text: text, only=FILES):
    for name, text in FILES.items():
        Path(name).write_bytes((transform(text) if name in only else text).encode())


def read_files(name="net.tntp", **factors):
    if name.endswith(".csv"):
        return hs.read_network(
            "links.csv", "demand.csv", "nodes.tntp", **{"toll_factor": 0} | factors
        )
    return hs.read_tntp("net.tntp", "trips.tntp", "nodes.tntp", **{"toll_factor": 0} | factors)


def solve_flows(network):
    return hs.solve_traffic(network, tol=1e-12).link_flows


FORMAT_VARIANTS = {
    "as published": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "lower case": str.lower,
    "title and blank rows": lambda text: "Roads\n\n" + text.replace("\n", "\n\t\t\n"),
    "spaces": lambda text: re.sub("[\t,]", " ", text),
    "semicolons": lambda text: re.sub("[\t,]", ";", text),
    "commas": lambda text: text.replace("\t;", "").replace("\t", ",").replace("\n", ",,\n"),
    "quotes": lambda text: re.sub("[^\t\n,;]+", r'"\g<0>"', text),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_formatting_variants_are_accepted(variant):
    write_files(FORMAT_VARIANTS[variant])
    assert_allclose(solve_flows(read_files()), EXPECTED_FLOWS)
    assert_allclose(solve_flows(read_files("links.csv")), EXPECTED_FLOWS[:3])
    assert read_files().coordinates[7] == (1, -1.5)


def test_factors_and_gzip():
    assert_allclose(solve_flows(read_files("links.csv", toll_factor=0.15)), [5.5, 3, 2.5])
    text = "<TOLL FACTOR> 0.15\n<DISTANCE FACTOR> 1\n" + FILES["net.tntp"]
    Path("net.gz").write_bytes(gzip.compress(text.encode()))
    assert_allclose(
        hs.solve_traffic(hs.read_tntp("net.gz", "trips.tntp")).link_costs[:3], [2, 8, 8]
    )
    assert_allclose(
        solve_flows(hs.read_tntp("net.gz", "trips.tntp", toll_factor=0)), EXPECTED_FLOWS
    )


@pytest.mark.parametrize("total", ["7.500001", "8", "1e+001", "0.75E1"])
def test_rounded_total_is_accepted(total):
    write_files(lambda text: text.replace("7.5", total))
    assert read_files().demand.trips.sum() == 7.5


@pytest.mark.parametrize(
    "text",
    [
        "Node \tX \tY \t;\n1  \t0 \t \t0 \t \t; \n2 \t2 \t \t0 \t \t; \n"
        "3 1 1\n7 \t1 \t \t-1.5 \t; \n",
        "1 0 0\n2 2 0\n3 1 1\n7 1 -1.5\n",
        "Nodes of 2020\n\n1 0 0 5;\n2 2 0 5;\n3 1 1 5;\n7 1 -1,5 5;\n",
        "~ node lat (deg) lon (deg)\n1 0 0\n2 0 2\n3 1 1\n7 -1.5 1\n",
    ],
)
def test_tntp_node_file_layouts(text):
    Path("nodes.tntp").write_text(text)
    assert read_files().coordinates == {1: (0, 0), 2: (2, 0), 3: (1, 1), 7: (1, -1.5)}


def read_one_link(header, link, pair=(1, 2), **options):
    counts = "<NUMBER OF ZONES> 2\n<NUMBER OF NODES> 2\n<NUMBER OF LINKS> 1\n<END OF METADATA>\n"
    Path("net.tntp").write_text(f"{counts}~ {header} ;\n{link} ;\n")
    Path("trips.tntp").write_text(counts + "Origin {}\n{} : 10;\n".format(*pair))
    return hs.read_tntp("net.tntp", "trips.tntp", **options)


@pytest.mark.parametrize(
    ("header", "link", "expected_cost"),
    [
        (
            "from to capacity length fftt b power speed critical_speed lanes",
            "1 2 5 1 3 1 2 50 35 1",
            15,
        ),
        (
            "Init node Term node Capacity Length Free Flow Time B Power Speed limit Toll Type",
            "1 2 5 1 3 1 2 50 35 1",
            50,
        ),
        ("Tail\tHead\tTime (min)\tToll\tCapacity (veh/h)\tPower\tB", "1 2 3 35 5 2 1", 50),
        ("from to capacity length T0_minutes_am b power", "1 2 5 1 3 1 2", 15),
        ("from to fftt capacity", "1 2 3 10", 3.45),
        ("from 2010 to 2020 the capacity was raised twice", "1 2 5 1 3 1 2 50 35 1", 50),
    ],
)
def test_tntp_header_comment_names_columns(header, link, expected_cost):
    result = hs.solve_traffic(read_one_link(header, link, toll_factor=1))
    assert_allclose(result.link_costs, [expected_cost])


def test_tntp_sparse_numbers_without_first_thru_node():
    network = read_one_link("", "70001 900 5 1 3 1 2", pair=(70001, 900))
    assert_allclose(hs.solve_traffic(network).total_cost, 150)
    assert not len(network.no_through)
    assert "assumed <FIRST THRU NODE> 1" in network.notes[0]


def test_csv_tolls_require_toll_factor():
    with pytest.raises(ValueError, match=r"links\.csv: the links have tolls; give toll_factor"):
        hs.read_network("links.csv", "demand.csv")
    write_files(lambda text: text.replace(",10", ",0"))
    assert_allclose(solve_flows(hs.read_network("links.csv", "demand.csv")), EXPECTED_FLOWS[:3])


@pytest.mark.parametrize("header", ["Class,PCE", "Vehicle type,PCU"])
def test_csv_header_aliases_and_classes(header):
    links = (
        "Name;Capacity (veh/h);Head;Tail;Time [min];Alpha;Beta\nx;1;=B;A;1,5;1;1\ny;1;=B;A;3;0;1"
    )
    Path("links.csv").write_text(links)
    Path("demand.csv").write_text(f"From,To,Trips,{header}\nA,=B,1,car,1\nA,=B,2,bus,2.5")
    network = hs.read_network("links.csv", "demand.csv")
    assert [(each.name, each.pce) for each in network.classes] == [("car", 1), ("bus", 2.5)]
    assert_allclose(solve_flows(network), [1, 5])


def test_ambiguous_point_with_semicolons_is_rejected():
    Path("links.csv").write_text("from;to;time;capacity\n1;2;3;1.200")
    with pytest.raises(ValueError, match=r"line 2: the point in '1\.200' may mark decimals or"):
        hs.read_network("links.csv", "demand.csv")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("net.tntp", "LINKS> 5", "LINKS> 6", "line 4: <NUMBER OF LINKS> is 6, but the file has 5"),
        ("net.tntp", "\t9\n", "\t3\n", "line 9: expected an integer from 1 to 3"),
        ("net.tntp", "ZONES> 3", "ZONES> 10", "line 1: .* fewer nodes"),
        ("net.tntp", "OF NODES", "OF NODE", "line 6: the metadata lack <NUMBER OF NODES>"),
        ("net.tntp", "\tlength", "", "line 8: the header names 9 columns, but a link has 10"),
        ("net.tntp", "\tspeed", "\ttoll", "line 8: the header must name toll once"),
        ("net.tntp", "<END OF METADATA>", "", "line 1: no <END OF METADATA>"),
        ("net.tntp", "1.5", "-1.5", "line 10: free_flow_time of the link from node 7 to 2"),
        ("net.tntp", "1.5", "1,5", "line 10: expected a finite number, got '1,5'"),
        ("net.tntp", "1.5", "", "line 10: expected 10 fields as on line 9; got 9"),
        ("net.tntp", "2\t1\t2\t1.5", "2\t0\t2\t1.5", "line 10: capacity .* must be positive"),
        ("trips.tntp", "ZONES> 3", "ZONES> 2", "line 1: .* the net file has 3"),
        ("trips.tntp", "5.5", "5.6", "line 2: <TOTAL OD FLOW> is 7.5, but .* add up to 7.6"),
        ("trips.tntp", "5.5", "5,5", "line 6: expected numbers with a point"),
        ("trips.tntp", "5.5", "-5.5", "line 6: the demand from node 1 to node 2 must be"),
        ("trips.tntp", "5.5", "nan", "line 6: the demand from node 1 to node 2 must be"),
        ("trips.tntp", "3:0", "4:0", "line 6: expected an integer from 1 to 3"),
        ("trips.tntp", "3:0", "3 0", "line 6: expected entries"),
        ("trips.tntp", "Origin 2", "Origin 0", "line 7: expected an integer"),
        ("trips.tntp", "Origin \t1", "", "line 6: expected 'Origin 1'"),
        ("nodes.tntp", "3\t1\t1", "2\t1\t1", "line 4: node 2 is given twice"),
        ("nodes.tntp", "3\t1\t1", "4\t1\t1", "coordinates has no entry for node 3"),
        ("links.csv", "capacity", "lanes", "line 1: the header lacks capacity"),
        ("links.csv", "power", "powr", "line 1: is the column 'powr' meant as power"),
        ("links.csv", "toll", "beta", "line 1: the columns 'power' and 'beta' both mean"),
        ("links.csv", "1.5", "1,5", "line 3: a number has no header"),
        ("links.csv", "1.5", "", "line 3: the cell under free_flow_time is empty"),
        ("links.csv", ",10", ",", "line 4: the cell under toll is empty; .* 0 for none"),
        ("links.csv", ",10", ",-10", "line 4: toll of the link from node 7 to 2"),
        ("links.csv", "1,7,0", "a,A,0", "line 2: are 'A' and 'a' one node"),
        ("demand.csv", "1,2,5.5", "1,8,5.5", "line 3: .* node 8 is on no link"),
        ("demand.csv", "1,2,5.5", "1,B,5.5", "line 3: expected a node's number"),
    ],
)
def test_errors_name_file_and_line(name, old, new, message):
    assert old in FILES[name]
    write_files(lambda text: text.replace(old, new), [name])
    with pytest.raises(ValueError, match=f"{name}[,:] {message}"):
        read_files(name)


FRAGMENTS = [
    *'<>~;:,."\t\n -e0\0\xb2',
    "",
    "1e999",
    "1e308",
    "9" * 30,
    "1/0",
    "Origin",
    "nan",
    "\u0663",
]
edits = st.tuples(st.integers(0, 500), st.integers(0, 4), st.sampled_from(FRAGMENTS))


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(FILES)), st.lists(edits, min_size=1, max_size=3))
def test_corrupted_files_are_read_or_rejected_with_file_name(name, changes):
    text = FILES[name]
    for index, length, fragment in changes:
        index %= len(text)
        text = text[:index] + fragment + text[index + length :]
    write_files(lambda _: text, [name])
    try:
        network, message = read_files(name), None
    except ValueError as error:
        network, message = None, str(error)
    if network:
        assert np.isfinite(network.demand.trips).all()
        assert name.endswith(".csv") or len(network.tails) == 5
    else:
        assert message.startswith(tuple(FILES))


@pytest.fixture
def run_traffic(command):
    return lambda arguments: command("traffic", *arguments.split())


def test_command_writes_json_csv_and_figure(run_traffic):
    code, out, _ = run_traffic(
        "net.tntp trips.tntp --toll-factor 0 --json --nodes nodes.tntp --output f.csv --plot p.png"
    )
    result = json.loads(out)
    assert (code, result["success"]) == (0, True)
    assert result["relative_gap"] <= 1e-8
    assert result["format"] == 1
    assert 0 <= result["error_estimate"] <= 1e-4
    assert_allclose(result["link_flows"], EXPECTED_FLOWS, atol=1e-6)
    table = np.genfromtxt("f.csv", delimiter=",", names=True)
    assert_array_equal(table["flow"], result["link_flows"])
    assert_array_equal(table["cost"], result["link_costs"])
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_command_writes_classes_and_tolls_and_escapes_formulas(run_traffic):
    Path("links.csv").write_text("from,to,time,capacity,b,power\n=A,B,1,1,1,1\n=A,B,3,1,0,1")
    Path("demand.csv").write_text("origin,destination,demand,class\n=A,B,4,car")
    assert run_traffic("links.csv demand.csv --system-optimum --output f.csv")[0] == 0
    header, first, _ = csv.reader(Path("f.csv").read_text().splitlines())
    assert header == ["from", "to", "flow", "flow_car", "cost_car", "marginal_toll"]
    assert first[:2] == ["'=A", "B"]
    assert_allclose(np.array(first[2:], float), [1, 1, 2, 1], rtol=1e-6)


def test_command_escapes_printed_node_names(run_traffic):
    Path("links.csv").write_text("from,to,time,capacity,b,power\n\x1b[2J,B,1,1,1,1")
    Path("demand.csv").write_text("origin,destination,demand\n\x1b[2J,B,4")
    assert re.search(
        r"from +to +flow +cost\n +'\\x1b\[2J' +'B' +4 +5\n", run_traffic("links.csv demand.csv")[1]
    )


def test_command_exit_codes(run_traffic):
    assert run_traffic("net.tntp trips.tntp --toll-factor 0 --max-time 0")[0] == 1
    for arguments, message in {
        "trips.tntp net.tntp": "swapped",
        "links.csv demand.csv --output links.csv": "overwrite an input",
        "net.tntp trips.tntp --toll-factor -1": "toll_factor",
        "net.tntp trips.tntp": "the links have tolls; give toll_factor (--toll-factor)",
        "net.tntp trips.tntp --matrix cars": "only to demand in an .omx file",
        "net.tntp nowhere.tntp": "nowhere.tntp",
    }.items():
        code, out, error = run_traffic(arguments)
        assert (code, out, error.count("\n")) == (2, "", 1)
        assert message in error
