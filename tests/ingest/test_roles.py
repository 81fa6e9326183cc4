import msgspec
import pytest

from dpipe.errors import InputError
from dpipe.ingest.schema.roles import resolve_roles
from dpipe.settings import Columns
from dpipe.space.schema import Roles

COLUMNS = ["key", "Level", "a..b", "x.", "y", "first", "middle", "last"]


@pytest.fixture
def resolve(tmp_path):
    def run(schema=None, previous=None, **options):
        if schema is not None:
            options["schema_file"] = tmp_path / "s.toml"
            options["schema_file"].write_text(schema)
        return resolve_roles(COLUMNS, Columns(**options), previous)

    return run


def test_ranges_expand_and_names_with_dots_stay_names(resolve):
    roles = resolve(action=["FIRST..Last", "middle"], ignore=["a..b", "x...y"])
    assert roles == Roles(action=("first", "middle", "last"), ignore=("a..b", "x.", "y"))


def test_options_beat_the_file_which_beats_the_last_fit(resolve):
    previous = Roles(action=("y",), ignore=("x.", "last"), id="key", group="middle")
    schema = 'action = "first"\ngroup = "a..b"\n[ordered]\nLevel = ["Low", 2]\n[weights]\nlast = 3'
    roles = resolve(schema, action=["last"], previous=previous)
    assert roles == Roles(("last",), ("x.",), "key", "a..b", None, {}, {"Level": ("Low", "2")}, {"last": 3})
    assert resolve(previous=msgspec.json.decode(msgspec.json.encode(roles), type=Roles)) == roles


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": ["levl"]}, "--action names 'levl'.*Did you mean 'Level'"),
        ({"action": ["first..zzz"]}, "'zzz'.*The columns are 'key'"),
        ({"action": ["last..first"]}, "Use first..last"),
        ({"group": "y"}, "'y' is in both --action and --group"),
        ({"action": ["key..last"]}, "No column is left"),
        ({"previous": Roles(time="gone")}, "lacks 'gone'"),
        ({"schema_file": "absent.toml"}, "absent.toml cannot be read"),
        ({"schema": "Level = "}, "s.toml is not a schema file"),
        ({"schema": "[orderd]"}, "orderd"),
        ({"schema": '[kinds]\nlevl = "word"'}, "Did you mean 'Level'"),
        ({"schema": '[kinds]\nLevel = "prose"'}, "Level = 'prose'"),
        ({"schema": '[ordered]\nLevel = ["a", "a"]'}, "each listed once"),
        ({"schema": '[kinds]\nLevel = "word"\n[ordered]\nLevel = [1, 2]'}, "Keep one"),
        ({"schema": "[bins]\ny = [2, 1]"}, "each above the last"),
        ({"schema": "[bins]\nkey = [1]"}, "only the action's parts have bins"),
        ({"schema": "[weights]\ny = -1"}, "0 or more"),
        ({"schema": "[weights]\ny = 0"}, "weight 0"),
        ({"schema": "[weights]\nkey = 1"}, "only the action's parts"),
    ],
)
def test_mistakes_are_explained(resolve, options, message):
    with pytest.raises(InputError, match=message):
        resolve(**{"action": ["y"]} | options)
