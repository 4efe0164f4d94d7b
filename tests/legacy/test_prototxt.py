import pytest

from roikit import DataError
from roikit.legacy.checkout.prototxt import Graph


def read_layers(tmp_path, content):
    path = tmp_path / "net.prototxt"
    path.write_bytes(content)
    return Graph.read(path).layers


@pytest.mark.parametrize(
    ("content", "layer"),
    [
        (b"layer { a: [1, -3.5e-2] a: .5 }", {"a": ["1", "-3.5e-2", ".5"]}),
        (b"layers < a: { b: TRUE, c: 2 }; >", {"a": [{"b": ["TRUE"], "c": ["2"]}]}),
        (b"""layer { a: "x # y" 'z\\n' }""", {"a": ["x # yz\n"]}),
        ('\ufefflayer { a: "é" }'.encode(), {"a": ["é"]}),
        (rb'layer { a: "D:\2007" }', {"a": ["D:\ufffd7"]}),
        (b'# \xff \xc2\x85 " {\rlayer {\r\n a: 1 # }\n}', {"a": ["1"]}),
    ],
)
def test_a_layer_is_read_in_each_syntax_that_caffe_accepts(tmp_path, content, layer):
    assert read_layers(tmp_path, content) == [layer]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"layer { a: }", "no value"),
        (b"layer { a: [1, 2 }", "no value"),
        (b"layer { a: 1 } }", "braces do not match"),
        (b"layer { a: 1 >", "braces do not match"),
        (b'layer { a: "x }', "ending quote"),
    ],
)
def test_a_broken_graph_is_refused_by_name(tmp_path, content, cause):
    with pytest.raises(DataError, match=rf"net\.prototxt.*{cause}"):
        read_layers(tmp_path, content)
