"""Changes to a store in plain words, from the objects that `--json` prints."""

from dpipe.errors import counted
from dpipe.report.wording import Json, dearest_cost, figure, held_notes, signed, signed_figure, waiting_note
from dpipe.selection.intervals import Gain
from dpipe_app.cli.summary import summarise_version

SHOWN_VERSIONS = 10
SHOWN_PROBLEMS = 20


def summarise_added(added: Json, *, by_value: bool) -> str:
    if added.get("held_back"):
        return "\n".join(
            [*held_notes(added["held_back"]), f"The store holds {added['experiences']:,} others."]
        )
    removed = ""
    if added.get("removed"):
        removed = f"Removed {counted(added['removed'], 'experience')} that the lake no longer has. "
    if removed and not (added["added"] or added["replaced"]):
        return f"{removed}The store holds {added['experiences']:,}."
    if not (added["added"] or added["replaced"]):
        return f"Nothing is new. The store holds {counted(added['experiences'], 'experience')}."
    replaced = f" and replaced {added['replaced']:,}" if added["replaced"] else ""
    effect = (
        f"The new rows {'change no value yet' if by_value else 'vote from now on'}. `dpipe refit` fits them."
    )
    return (
        f"Added {counted(added['added'], 'experience')}{replaced}. "
        f"{removed}The store holds {added['experiences']:,}.\n"
        f"{waiting_note(added['waiting']) if added.get('waiting') else effect}"
    )


def summarise_updated(done: Json) -> str:
    lines = [f"Changed {counted(done['replaced'], 'experience')}. The store holds {done['experiences']:,}."]
    if done.get("waiting"):
        lines.append(waiting_note(done["waiting"]))
    elif done["replaced"]:
        lines.append("`dpipe refit` learns from the changes.")
    return "\n".join([*lines, *held_notes(done.get("held_back", []))])


def summarise_accepted(done: Json) -> str:
    rows = counted(done["added"] + done["replaced"], "experience")
    return f"Accepted {rows}. The store holds {done['experiences']:,}. `dpipe refit` fits what is new."


def summarise_withdrawn(done: Json) -> str:
    withdrew = f"Withdrew {counted(done['withdrawn'], 'experience')}. "
    undid = f"Undid the update of {counted(done['restored'], 'experience')}. " if "restored" in done else ""
    line = (
        f"{undid}{withdrew if done['withdrawn'] or not undid else ''}The store holds {done['experiences']:,}."
    )
    if "erased" not in done:
        return line
    erased = f"Erased the values of {counted(done['erased'], 'stored row')}. These may still hold them:"
    replay = ["Decisions from before the erasure can no longer be replayed."] if done["erased"] else []
    return "\n".join([line, erased, *(f"  {place}" for place in done["not_reached"]), *replay])


def summarise_refit(info: Json) -> str:
    done = info["refit"]
    if done["outcome"] == "unchanged":
        unchanged = f"Nothing is new since the last fit. Version {info['version']} is served."
        return "\n".join([unchanged, *held_notes(info["held_back"])])
    how = "is an incremental fit, with the same distance and rounds"
    if done["full"]:
        how = f"is a full fit, because {'; '.join(done['reasons'])}"
    elif done["kept_geometry"]:
        how = "has learned from the new actions, in the same graph and maps"
    lines = [f"Version {done['version']} {how}.", summarise_gate(info)]
    if done["outcome"] == "served":
        return "\n".join([summarise_version(info), "", *lines])
    why = (
        "it is clearly worse"
        if done["outcome"] == "rejected"
        else "a rollback or a later fit happened in the meantime"
    )
    lines.append(
        f"It is kept but not served, because {why}. Version {info['version']} is served. "
        f"To serve it anyway, run `dpipe rollback {info['store']} {done['version']}`."
    )
    return "\n".join(lines + held_notes(info["held_back"]))


def summarise_gate(info: Json) -> str:
    if (gate := info["refit"]["gate"]) is None:
        return "It was not compared with an earlier version, because no rows could test both."
    rows = counted(gate["rows"], gate["asked"] + " row")
    if dearest := dearest_cost(info["held_out"]):
        own, other = (figure(dearest * (1 - gate[key])) for key in ("candidate_score", "served_score"))
        return (
            f"On {rows} its mean cost is {own} against version {gate['served']}'s {other} "
            f"({signed_figure(Gain(**gate['gain']).times(dearest))} in cost saved)."
        )
    return (
        f"On {rows} it scores {gate['candidate_score']:.1%} "
        f"against version {gate['served']}'s {gate['served_score']:.1%} "
        f"({signed(Gain(**gate['gain']))} points)."
    )


def summarise_history(info: Json) -> str:
    versions = info["versions"]
    shown = [each for each in versions if each in versions[-SHOWN_VERSIONS:] or each["state"] == "served"]
    counts = f"{'Experiences':>11}{'Labelled':>11}{'Score':>8}"
    lines = [f"  {'Version':>7}  {'Time (UTC)':<18}{'Fit':<13}{counts}  State"]
    for each in shown:
        time = each["time"][:16].replace("T", " ")
        fit = "incremental" if each["incremental"] else "full"
        score = "" if each["score"] is None else f"{each['score']:.1%}"
        labelled = "" if each["labelled"] is None else f"{each['labelled']:,}"
        row = f"  {each['version']:>7}  {time:<18}{fit:<13}{each['experiences']:>11,}{labelled:>11}{score:>8}"
        lines.append(f"{row}  {each['state']}")
    if info["held_out"] and info["held_out"]["with_costs"]:
        lines.append("  With costs, a score is not an accuracy: 0% stands for the dearest mistake.")
    if len(shown) < len(versions):
        lines.append("  --json lists them all.")
    return "\n".join(lines)


def summarise_pruned(done: Json) -> str:
    lines = [
        f"Pruned {counted(len(done['versions']), 'version')}. Freed {done['freed_bytes'] / 1e6:,.1f} MB."
    ]
    if done["erased"]:
        lines.append(f"Erased {counted(done['erased'], 'withdrawn row')}. The old files go after --grace.")
    if replayed := done.get("replayed"):
        lines.append(f"Recent records refer to {counted(len(replayed), 'version')}, which --replay keeps.")
    if done["waiting"]:
        lines.append(
            f"The files of {counted(len(done['waiting']), 'version')} stay for readers that may use them. "
            "A later prune deletes them. To delete them now, give --grace 0."
        )
    return "\n".join(lines)


def summarise_verified(found: Json) -> str:
    lines = [f"Mended {key}." for key in found.get("mended", ())]
    lines += [f"Pruned version {number}, which was damaged." for number in found.get("pruned", ())]
    if found["sound"]:
        lines.append("The store is sound: no file is missing, and every checksum holds.")
    for mend in dict.fromkeys(problem["mend"] for problem in found["problems"]):
        problems = [problem for problem in found["problems"] if problem["mend"] == mend]
        lines.append("These can be rebuilt:" if problems[0]["rebuildable"] else "These cannot be rebuilt:")
        for problem in problems[:SHOWN_PROBLEMS]:
            versions = [f"{n} (served)" if n == found["served"] else str(n) for n in problem["versions"]]
            where = f", in version {', '.join(versions)}" if versions else ""
            lines.append(f"  {problem['key']} {problem['problem']}{where}")
        if len(problems) > SHOWN_PROBLEMS:
            lines.append(f"  and {len(problems) - SHOWN_PROBLEMS:,} more, which --json lists")
        lines.append(mend)
    return "\n".join(lines)
