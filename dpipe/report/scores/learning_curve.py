"""The score against the number of labels, over the versions so far."""

from dpipe.report.charts import Chart, Dot, Series, number_axis, shades
from dpipe.report.estimates import Estimate
from dpipe.report.wording import Json


def draw_learning_curve(info: Json) -> Chart | None:
    """None until two versions differ in their labels. Of versions that don't, the latest counts."""
    scores = {
        each["labelled"]: Estimate(each["score"], tuple(each["interval"]))
        for each in info["versions"][: info["version"]]
        if each["interval"] and each["state"] != "rejected"
    }
    if len(scores) < 2:
        return None
    dots = [Dot(labels, score, f"{labels:,} labels: {score}") for labels, score in sorted(scores.items())]
    ends = [end for score in scores.values() for end in score.interval or ()]
    x = number_axis("labelled rows", [0, *scores], least=5)
    y = number_axis("score", ends, percent=True)
    return Chart("Each version's score", x, y, [Series(shades(1)[0], dots, "bars")])
