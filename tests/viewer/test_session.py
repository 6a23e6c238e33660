from dataclasses import replace

import pytest

import splatwise
from splatwise import InputError
from splatwise.editing.edits import Edits
from splatwise.viewer.session import Session
from tests.support import require
from tests.viewer.models import FROM_MINUS_Y, globe


@pytest.fixture
def session(tmp_path):
    splatwise.save(model := tmp_path / "run/splats.ply", replace(globe(200), staging=FROM_MINUS_Y))
    return Session(model.parent, splatwise.load(model), Edits())


def test_a_drag_is_one_step_to_undo(session):
    session.change(drop_strays=True)
    for opacity in (0.1, 0.2, 0.3):
        session.change("slider", min_opacity=opacity)
    session.undo()
    assert session.state.edits == Edits(drop_strays=True)
    session.undo()
    session.undo()
    assert session.state.edits == Edits()


@pytest.mark.parametrize(
    "name", ["/", "../up.ply", "in/side.ply", "", ".ply", "a\n.ply", "splats.ply"]
)
def test_it_saves_only_beside_the_model_and_not_over_it(session, tmp_path, name):
    session.set_keyframes((FROM_MINUS_Y.view,))
    assert len(session.commands(name, overwrite=False)) == 2 * (name == "splats.ply")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=r"plain file name|exists"):
        session.save(name, overwrite=False)
    assert sorted(tmp_path.rglob("*")) == before


def test_two_formats_share_their_key_frames(session):
    session.set_keyframes((FROM_MINUS_Y.view,))
    assert all(session.save(name, overwrite=False).exists() for name in ("a.ply", "a.glb"))


def test_it_follows_no_link(session, tmp_path):
    (tmp_path / "run/link.ply").symlink_to(tmp_path / "elsewhere.ply")
    with pytest.raises(InputError, match="is a link"):
        session.save("link.ply", overwrite=True)


@pytest.mark.parametrize("may_save", [False, True])
def test_a_page_that_others_can_reach_has_no_way_to_save(session, may_save):
    require("viser")
    from splatwise.viewer.editor import Editor
    from splatwise.viewer.server import Address, serving

    with serving(Address("127.0.0.1", 0)) as server:
        Editor(server, "globe", session, may_save=may_save)
        labels = {x.label for x in server.gui._gui_input_handle_from_uuid.values()}
    assert ("Save the file" in labels) == may_save


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "scans.example"])
def test_only_loopback_counts_as_local(host):
    require("viser")
    from splatwise.viewer.server import _is_loopback

    assert not _is_loopback(host)
    assert _is_loopback("127.0.0.1")
