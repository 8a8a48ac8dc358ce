"""The tables of GMNS and AequilibraE, demand matrices, and OMX files."""

import csv
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs
from halfstep.formats.traffic import write_matrix

GMNS = {
    "link.csv": "link_id,name,from_node_id,to_node_id,directed,dir_flag,length,lanes,free_speed,"
    "capacity,allowed_uses,toll\n"
    "1,High St,10,20,true,-1,5280,3,60,1000,ALL,\n"
    '2,,20,30,false,0,2640,NaN,30,800,"auto, bike",0\n'
    "3,Path,10,30,false,0,10,,,,WALK,\n"
    "4,Closed,10,30,true,1,10,0,60,1000,,\n",
    "node.csv": "node_id,name,x_coord,y_coord,zone_id,node_type\n"
    "10,a,0,0,1,centroid\n20,b,1,0,1,\n30,c,2,0,2,\n",
    "config.csv": "dataset_name,short_length,long_length,speed\ntown,foot,foot,mph\n",
    "demand.csv": "o_zone_id,d_zone_id,volume\n1,2,400\n",
}
AEQUILIBRAE = {
    "link.csv": "link_id,a_node,b_node,direction,distance,modes,speed_ab,speed_ba,travel_time_ab,"
    "travel_time_ba,capacity_ab,capacity_ba,lanes_ab,lanes_ba\n"
    "1,1,2,0,1000,ct,60,30,,,1800,900,2,1\n"
    "2,3,2,-1,500,c,,60,,4,,700,,1\n"
    "3,1,3,1,10,w,5,,,,100,,1,\n",
    "node.csv": "node_id,is_centroid\n1,1\n2,0\n3,1\n",
    "demand.csv": "zone,1,3\n1,0,100\n3,0,0\n",
}
PLAIN = {
    "link.csv": "from,to,time,capacity,b\n1,2,4,900,0\n2,1,5,900,0\n",
    "demand.csv": "origin,destination,demand\n1,2,100\n",
}


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_tables(files, link=None, demand=None, nodes=None, **options):
    files = files | {
        "link.csv": link or files["link.csv"],
        "demand.csv": demand or files["demand.csv"],
    }
    for name, text in files.items():
        Path(name).write_text(text, "utf-8")
    return hs.read_network("link.csv", "demand.csv", nodes, **options)


def get_links(network):
    columns = network.tails, network.heads, network.free_flow_time, network.capacity
    return np.column_stack(columns)


def get_trips(network):
    origins, destinations, trips = (column.tolist() for column in network.demand)
    return dict(zip(zip(origins, destinations, strict=True), trips, strict=True))


def test_gmns_dataset():
    network = read_tables(GMNS)
    assert_allclose(get_links(network), [[10, 20, 1, 3000], [20, 30, 1, 800], [30, 20, 1, 800]])
    assert get_trips(network) == {(10, 30): 400}
    assert (network.no_through.tolist(), network.coordinates[30]) == ([10], (2, 0))
    assert "link.csv: unused columns: 'link_id', 'name', 'dir_flag'" in network.notes
    assert "link.csv: assumed lanes = 1 for 2 links" in network.notes


def test_aequilibrae_tables():
    network = read_tables(AEQUILIBRAE, nodes="node.csv")
    assert_allclose(get_links(network), [[1, 2, 1, 1800], [2, 3, 4, 700], [2, 1, 2, 900]])
    assert (get_trips(network), network.no_through.tolist()) == ({(1, 3): 100}, [1, 3])


@pytest.mark.parametrize(
    ("columns", "rows", "expected"),
    [
        ("length,lanes,free_speed,capacity", ("10,3,60,1000", "10,1,60,1000"), [3000, 1000]),
        ("capacity,time,VDF_alpha1,VDF_beta1", ("1000,10,1,1", "1000,30,0,1"), [2000, 2000]),
        ("capacity,lanes,VDF_cap1,VDF_fftt1,time", ("9,2,100,1,7", "9,1,300,1,8"), [1000, 3000]),
    ],
)
def test_gmns_columns_determine_flows(columns, rows, expected):
    link = f"from_node_id,to_node_id,{columns}\n1,2,{rows[0]}\n1,2,{rows[1]}\n"
    network = read_tables(PLAIN, link, "o_zone_id,d_zone_id,volume\n1,2,4000\n")
    assert_allclose(hs.solve_traffic(network).link_flows, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "expected_minutes"),
    [
        ("length,speed", 2400),
        ("Length (m),Speed (km/h)", 2.4),
        ("length_m,free_speed", 2.4),
        ("length [ft],speed [ft/min]", 40),
        ("length_km,speed_mph", 2400 / 1.609344),
    ],
)
def test_units_in_headings(columns, expected_minutes):
    network = read_tables(PLAIN, f"from,to,capacity,{columns}\n1,2,900,2000,50\n")
    assert_allclose(network.free_flow_time, [expected_minutes])


@pytest.mark.parametrize(
    ("heading", "expected"),
    [("lane_capacity", 20), ("Capacity (veh/h/lane)", 20), ("link_capacity", 10)],
)
def test_capacity_heading_states_its_basis(heading, expected):
    assert read_tables(PLAIN, f"from,to,time,lanes,{heading}\n1,2,1,2,10\n").capacity == [expected]


def test_missing_time_is_computed_in_unit_of_its_column():
    link = "from_node_id,to_node_id,time (s),length,speed,capacity\n1,2,50,1,60,9\n1,2,,1,60,9\n"
    assert_allclose(read_tables(PLAIN, link).free_flow_time, [50, 60])


def test_directions_in_camel_case_headings():
    network = read_tables(PLAIN, "from,to,Dir,TimeAB,TimeBA,capacity,BACapacity\n1,2,0,4,5,900,300")
    assert_allclose(get_links(network), [[1, 2, 4, 900], [2, 1, 5, 300]])
    assert "link.csv: appended the reverse direction of 1 two-way link" in network.notes


def test_negated_node_type_is_not_centroid():
    files = GMNS | {"node.csv": GMNS["node.csv"].replace("0,1,\n", "0,1,non-centroid\n")}
    assert read_tables(files).no_through.tolist() == [10]


def test_class_columns_and_allowed_uses():
    link = "from,to,time,capacity,b,toll,allowed_uses\n1,2,1,1,0,0,car\n1,2,2,1,0,5,auto\n"
    demand = "o,d,trips,class,toll_factor\n1,2,1,commuter,1\n1,2,2,truck,1\n1,2,4,bus,2\n"
    network = read_tables(PLAIN, link + "1,2,9,1,0,0,\n2,1,1,1,0,0,truck;bus\n", demand)
    expected = [[1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 4, 0]]
    assert_allclose(hs.solve_traffic(network).class_flows, expected, atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        ",1,2\n1,0,100\n2,7,0\n",
        "Trips\n\nfrom \\ to;2;1\r\n1;100,0;\r\n2;;7\r\n",
        "origin,1.0,2.0,9\n2,7,0,0\n1,0,100,0\n",
        "destination,1,2\norigin,,\n1,0,100\n2,7,0\n",
        '"1" "2"\n"1" 0 100\n"2" 7 0\n',
        ",1,2\n1,-,100\n2,7,\u2013\n",
        "zone,1,2,Total\n1,0,100,100\n2,7,0,7\nTOTAL,7,101,\n",
        "zone,1,2\n1,0,100\n2,7,0\nGrand Total,7,100\n",
    ],
)
def test_demand_matrix_layouts(text):
    assert get_trips(read_tables(PLAIN, demand=text)) == {(1, 2): 100, (2, 1): 7}


def test_wrong_totals_of_a_demand_matrix_are_rejected():
    with pytest.raises(ValueError, match="line 4: 'Total' has 90 where the trips add up to 100"):
        read_tables(PLAIN, demand=",1,2\n1,0,100\n2,7,0\nTotal,7,90\n")


@pytest.mark.parametrize(
    ("files", "name", "old", "new", "message"),
    [
        (GMNS, "link.csv", "true,-1", "maybe,-1", "line 2: expected true or false"),
        (GMNS, "link.csv", "3,60", "3,0", "line 2: free_speed must be a positive"),
        (GMNS, "link.csv", "30,800", "30,", "line 3: the cell under capacity is empty"),
        (GMNS, "link.csv", "dir_flag", "BPR_a", "line 1: is the column 'BPR_a' meant as b"),
        (GMNS, "link.csv", "dir_flag", "preload", "line 2: preload other than 0"),
        (GMNS, "config.csv", "mph", "knots", "unknown unit of speed 'knots'"),
        (GMNS, "demand.csv", "1,2,", "1,7,", "line 2: zone '7' has 0 nodes"),
        (
            GMNS,
            "demand.csv",
            "o_zone_id,d_zone_id",
            "o,d",
            "line 2: '1' may be a node, or the zone",
        ),
        (AEQUILIBRAE, "link.csv", "direction", "kind", "line 1: .*require a column named dir"),
        (GMNS, "config.csv", "long_length,speed", "a,b", "line 1: expected long_length and"),
        (AEQUILIBRAE, "link.csv", "3,1,3,1", "Total,1,3,1", "line 4: .*holds totals"),
        (AEQUILIBRAE, "link.csv", "3,1,3,1", "3,1,1.23E+11,1", "line 4: .*all its digits"),
        (AEQUILIBRAE, "link.csv", "1800,900", "1800,", "line 2: the cell under capacity"),
        (
            PLAIN,
            "link.csv",
            "b\n1,2,4,900,0",
            "a,b\n1,2,4,900,0.15,4",
            "line 1: is the column 'a' meant as b or power",
        ),
        (PLAIN, "link.csv", "b\n1,2,4,900,0", "lanes\n1,2,4,900,2", "line 1: .*lane_capacity or"),
        (
            PLAIN,
            "demand.csv",
            "d\n1,2,100",
            "d,period\n1,2,1,AM\n1,2,1,PM",
            "line 1: .*2 values of",
        ),
        (PLAIN, "demand.csv", "d\n1,2,100", "d,Mode\n1,2,1,car\n1,2,1,walk", "line 1: .*'Mode'"),
        (PLAIN, "link.csv", ",b\n", ",a\n", "line 1: is the column 'a' meant as b or power"),
        (PLAIN, "link.csv", ",b\n", ",exponent\n", "line 1: .*meant as power"),
        (PLAIN, "link.csv", ",b\n", ",free_time\n", "line 1: .*meant as free_flow_time"),
        (PLAIN, "link.csv", ",b\n", ",oneway\n", "line 2: .*each link would be read twice"),
        (GMNS, "demand.csv", "o_zone_id", "o_node_id", "line 1: .*both be zones or both be nodes"),
        (AEQUILIBRAE, "demand.csv", "zone", "destination", "line 1: .*rows are destinations"),
        (AEQUILIBRAE, "demand.csv", "zone", "To \\ From", "line 1: .*rows are destinations"),
        (PLAIN, "demand.csv", "d\n1,2,100", "d,VOT\n1,2,1,9", "line 1: .*add a column toll_factor"),
        (PLAIN, "demand.csv", PLAIN["demand.csv"], "0,9\n1,0\n", "line 1: .*a matrix needs the z"),
        (AEQUILIBRAE, "demand.csv", "3,0,0", "1,0,0", "line 3: each zone needs one row"),
        (AEQUILIBRAE, "demand.csv", "3,0,0", "Total,0,50", "line 3: 'Total' has 50"),
        (AEQUILIBRAE, "demand.csv", "3,0,0", "3,-1,0", "line 3: the demand from node 3"),
    ],
)
def test_errors_name_file_and_line(files, name, old, new, message):
    assert old in files[name]
    nodes = "node.csv" if "node.csv" in files else None
    with pytest.raises(ValueError, match=f"{name}[,:] {message}"):
        read_tables(files | {name: files[name].replace(old, new)}, nodes=nodes)


def test_zone_with_several_nodes_requires_a_centroid():
    with pytest.raises(ValueError, match=r"zone '1' has 2 nodes .* mark one with is_centroid"):
        read_tables(GMNS | {"node.csv": GMNS["node.csv"].replace("centroid", "")})


def test_accented_names_stay_distinct():
    link = (
        "from,to,time,capacity,b\nA,Mühlen,1,1,0\nMühlen,B,10,1,0\nA,Möhlen,10,1,0\nMöhlen,B,1,1,0"
    )
    link = link.replace("\xfc", "u\u0308", 1)  # the same letter, decomposed
    assert hs.solve_traffic(read_tables(PLAIN, link, "o,d,trips\nA,B,10")).total_cost == 110
    Path("link.csv").write_text(link.replace("u\u0308", "\xfc"), "cp1252")
    with pytest.raises(ValueError, match=r"link\.csv, line 2: .*UTF-8"):
        hs.read_network("link.csv", "demand.csv")


FRAGMENTS = [*',;"\n -0(', "", "NaN", "1e308", "1e-320", "9" * 30, "_ba", "_km", "x", "\xb2", "\0"]
EDITS = st.tuples(st.integers(0, 400), st.integers(0, 6), st.sampled_from(FRAGMENTS))


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([GMNS, AEQUILIBRAE]), st.integers(0, 3), st.lists(EDITS, min_size=1, max_size=3)
)
def test_mutated_tables_are_read_or_rejected_with_file_name(files, file_index, edits):
    name = list(files)[file_index % len(files)]
    text = files[name]
    for index, length, fragment in edits:
        index %= len(text) + 1
        text = text[:index] + fragment + text[index + length :]
    try:
        outcome = read_tables(files | {name: text}, nodes="node.csv", toll_factor=1)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith(tuple(GMNS))
    else:
        assert np.isfinite(outcome.free_flow_time).all()


@pytest.mark.parametrize("suffix", [".csv", ".omx"])
@pytest.mark.parametrize("zones", [[20, 7], ["Mühlen", "B"]])
def test_written_matrix_reads_as_demand(suffix, zones):
    if suffix == ".omx":
        pytest.importorskip("openmatrix")
    a, b = zones
    Path("link.csv").write_text(f"from,to,time,capacity\n{a},{b},1,1\n{b},{a},1,1", "utf-8")
    write_matrix("trips" + suffix, {"cars": [[0, 0.1], [3, 0]]}, zones)
    assert get_trips(hs.read_network("link.csv", "trips" + suffix)) == {(a, b): 0.1, (b, a): 3}


def test_several_matrices_are_stacked_in_csv():
    write_matrix("cost.csv", {"car": [[1]], "=bus": [[np.inf]]}, [5])
    rows = list(csv.reader(Path("cost.csv").read_text().splitlines()))
    assert rows == [["matrix", "origin", "5"], ["car", "5", "1.0"], ["'=bus", "5", "inf"]]


def test_omx_options_select_matrix_and_lookup(command):
    openmatrix = pytest.importorskip("openmatrix")
    read_tables(PLAIN)
    with openmatrix.open_file("a.omx", "w") as file:
        file["am"], file["pm"] = np.array([[0, 1], [0, 0]], "f4"), np.array([[0, 2], [0, 0]], ">i2")
    assert get_trips(hs.read_network("link.csv", "a.omx", matrix="am")) == {(1, 2): 1}
    with openmatrix.open_file("a.omx", "a") as file:
        file.create_mapping("taz", [2, 1])
        file.create_mapping("district", [1, 1])
    for options, message in [
        ({}, r"set matrix \(--matrix\) to one of \['am', 'pm'\]"),
        ({"matrix": "pm"}, r"set lookup \(--lookup\)"),
        ({"matrix": "pm", "lookup": "district"}, ".*2 distinct zones"),
    ]:
        with pytest.raises(ValueError, match=f"a.omx: {message}"):
            hs.read_network("link.csv", "a.omx", **options)
    arguments = "link.csv a.omx --matrix pm --lookup taz --output flows.csv"
    assert "unused matrices: 'am'" in command("traffic", *arguments.split())[1]
    assert_array_equal(np.genfromtxt("flows.csv", delimiter=",", names=True)["flow"], [0, 2])


def test_invalid_omx_files_are_rejected():
    openmatrix = pytest.importorskip("openmatrix")
    read_tables(PLAIN)
    with openmatrix.open_file("a.omx", "w") as file:
        file.create_matrix("trips", shape=(10**6, 10**6), dtype=float)
    with pytest.raises(ValueError, match="over the limit of 10,000 zones"):
        hs.read_network("link.csv", "a.omx")
    Path("a.omx").write_bytes(Path("a.omx").read_bytes()[:900])
    with pytest.raises(ValueError, match=r"a\.omx: not a valid OMX file"):
        hs.read_network("link.csv", "a.omx")


def test_missing_openmatrix_names_the_extra(command, monkeypatch):
    read_tables(PLAIN)
    Path("a.omx").touch()
    monkeypatch.setitem(sys.modules, "openmatrix", None)
    code, _, error = command("traffic", "link.csv", "a.omx")
    assert (code, "halfstep[omx]" in error) == (2, True)


def test_node_may_be_named_like_missing_value(tmp_path):
    (tmp_path / "links.csv").write_text("from,to,free_flow_time,capacity\nNA,EU,10,1000\n")
    (tmp_path / "demand.csv").write_text("origin,destination,demand\nNA,EU,2000\n")
    network = hs.read_network(tmp_path / "links.csv", tmp_path / "demand.csv")
    assert hs.solve_traffic(network).link_costs == pytest.approx([34])
