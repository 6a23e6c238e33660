import dataclasses
import doctest
import re

import pytest
import torch

import splatwise
from tests import promises
from tests.training.captures import save_tiny_capture

WITH_EXAMPLES = [x for x in splatwise.__all__ if ">>>" in (getattr(splatwise, x).__doc__ or "")]


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_example_runs(pytestconfig, page):
    text = (pytestconfig.rootpath / page).read_text(encoding="utf-8")
    names = {}
    with torch.random.fork_rng():
        exec(re.findall(r"```python\n(.*?)```", text, re.DOTALL)[0], names)
    gradients = [x.grad for x in map(names.get, ("means", "colors")) if x.requires_grad]
    assert gradients[0].any()


def test_the_example_of_own_parts_trains(pytestconfig, tmp_path):
    text = (pytestconfig.rootpath / "docs/training.md").read_text(encoding="utf-8")
    example = re.search(r"## Your own parts.*?```python\n(.*?)```", text, re.DOTALL)[1]
    capture = splatwise.load_capture(save_tiny_capture(tmp_path))
    config = splatwise.TrainConfig(steps=5)
    names = {"splatwise": splatwise, "torch": torch, "capture": capture, "config": config}
    exec(example, names)
    assert torch.equal(names["splats"].means, capture.points)  # its schedule holds them still
    assert not torch.allclose(splatwise.sh_to_rgb(names["splats"].sh0[:, 0]), capture.colors)


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_docstring_example_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = getattr(splatwise, name)
    names = {"dataclasses": dataclasses, "splatwise": splatwise, "torch": torch, name: value}
    example = doctest.DocTestParser().get_doctest(value.__doc__, names, name, None, None)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert doctest.DocTestRunner().run(example).failed == 0


def test_links_and_cited_files_exist(pytestconfig):
    root, missing = pytestconfig.rootpath, []
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        text = page.read_text(encoding="utf-8")
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                missing.append(f"{page.name}: {file}#{anchor}")
        for path in re.findall(r"`([\w/]+/\w+\.(?:py|h|cpp|wgsl))`", text):
            if not any((folder / path).exists() for folder in (root, root / "src/splatwise")):
                missing.append(f"{page.name}: {path}")
    assert missing == []


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_api_page_names_the_whole_surface(pytestconfig):
    text = (pytestconfig.rootpath / "docs/api.md").read_text(encoding="utf-8")
    code = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    promised = set()
    for heading, facts in promises.recorded().items():
        if heading.startswith("splatwise"):
            promised.add(heading.removesuffix("()").rpartition(".")[2])
            promised.update(fact[1:] for fact in facts if re.fullmatch(r"\.[a-z]\w*", fact))
    assert promised - set(re.findall(r"\w+", " ".join(code))) == set()
