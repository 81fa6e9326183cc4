import pytest

import dpipe


@pytest.mark.parametrize(
    ("name", "keywords", "meant"),
    [
        ("fit", {"neighbours": 5}, "neighbors"),
        ("add", {"source": "new.csv", "encodng": "utf-8"}, "encoding"),
        ("evaluate", {"source": "new.csv", "worker": 1}, "workers"),
        ("wavelets", {"precison": 0.01}, "precision"),
        ("groups", {"dept": 2, "client": object()}, "depth"),
        ("split", {"output": "team", "agents": 2, "overlaps": 1}, "overlap"),
        ("policy", {"memory": "1GB"}, "memory_limit"),
    ],
)
def test_a_misspelt_keyword_is_refused_before_anything_is_read(tmp_path, name, keywords, meant):
    with pytest.raises(TypeError, match=rf"dpipe\.{name}\(\) got an unexpected .* Did you mean '{meant}'"):
        getattr(dpipe, name)(tmp_path / "store", **keywords)


def test_a_keyword_like_no_other_is_answered_with_those_there_are(tmp_path):
    with pytest.raises(TypeError, match=r"'gamma'\. It takes store, client, discount, .*, scheduler\.$"):
        dpipe.policy(tmp_path / "store", gamma=0.9)
