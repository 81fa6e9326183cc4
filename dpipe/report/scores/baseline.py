"""The one action that the verdict's baseline gives for every row."""

from dpipe.rounds.objective import Objective
from dpipe.rounds.rule import DecisionRule
from dpipe.selection.split import UNREPORTED
from dpipe.space.parts.kinds import kind_of_part
from dpipe.version.record import Version
from dpipe.version.situations import Situations
from dpipe_storage.arrays import read_array


def baseline_action(situations: Situations, version: Version) -> dict[str, str]:
    """Each part's value. With costs, or among whole actions, it need not be the part's most common one.

    An amount's is its median.
    """
    evaluation = version.evaluated
    prior = situations.prior.votes(UNREPORTED)
    taken = read_array(situations.store, f"{evaluation.folder}/actions")
    rule = DecisionRule(
        Objective(version.schema, version.settings.metric), prior, taken, evaluation.whole_actions
    )
    codes = rule.choose(prior)[0].tolist()
    return {
        part.name: kind_of_part(part).usual(part, code)
        for part, code in zip(version.schema.parts, codes, strict=True)
    }
