"""Finds every setting in which a study's arms differ, so that none is left unsaid."""

import json
from collections.abc import Mapping

from nextword.config.options import flattened
from nextword.privacy import names_only
from nextword.runs.folder import INCIDENTAL
from nextword.types import Config
from nextword_plugins.commands.study.identity import without
from nextword_plugins.commands.study.plan import Plan
from nextword_plugins.commands.study.steps import ArmStatus

NOT_SETTINGS = (*INCIDENTAL, "seed_everything", "run_dir", "at_test")
CAPTION = "The settings in which the arms differ."


def settings_of(plan: Plan, status: ArmStatus, statuses: Mapping[str, ArmStatus]) -> Config:
    """Return all the settings of an arm as it was chosen, by option."""
    variant = status.chosen or plan.variants[0]
    if plan.parent:
        inherited = settings_of(plan.parent, statuses[plan.parent.arm.name], statuses)
        return inherited | {name.removesuffix("+"): _short(value) for name, value in variant.settings.items()}
    settings = without(flattened(variant.config), NOT_SETTINGS)
    if plan.arm.source:
        settings |= {"ckpt_path": plan.arm.source, **variant.settings}
    return {name: _short(value) for name, value in settings.items()}


def _short(value: object) -> object:
    """Return a value as a table shows it. A list of plugins becomes "GradientClipping(norm 0.25), CosReg(gamma 1)"."""
    value = names_only(value)
    if isinstance(value, dict) and "class_path" in value:
        options = ", ".join(
            f"{name} {_short(item)}" for name, item in value.get("init_args", {}).items() if item is not None
        )
        return f"{value['class_path']}({options})" if options else value["class_path"]
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return ", ".join(str(_short(item)) for item in value)
    return value


def differing(settings: Mapping[str, Config]) -> dict[str, Config]:
    """Return the value of each arm, by setting, where they are not all the same.

    An arm has no value for the options of a plugin that it does not use.
    """
    found = {}
    for name in dict.fromkeys(name for own in settings.values() for name in own):
        owner = name.rpartition(".")[0]  # such as model.optimizer
        classes = {own.get(owner) for own in settings.values() if name in own}
        values = {arm: own.get(name) for arm, own in settings.items() if name in own or own.get(owner) in classes}
        is_shared = len({json.dumps(value, default=str) for value in values.values()}) == 1
        if not is_shared or len(values) < len(settings):
            found[name] = values
    return found


def with_several_values(differences: Mapping[str, Config]) -> list[str]:
    """Return the settings that differ, without those of a plugin that is itself the difference."""
    return [name for name, values in differences.items() if len(set(map(repr, values.values()))) > 1]


def rows(differences: Mapping[str, Config]) -> list[dict[str, str]]:
    """Return a table with a row for each setting and value, which names the arms that have it."""
    table = []
    for name, values in differences.items():
        arms_by_value: dict[str, list[str]] = {}
        for arm, value in values.items():
            shown = value if isinstance(value, str) else json.dumps(value, default=str)
            arms_by_value.setdefault(shown, []).append(arm)
        for index, (value, arms) in enumerate(arms_by_value.items()):
            table.append({"setting": "" if index else name, "value": value, "arms": "; ".join(arms)})
    return table


def output_layer_notes(differences: Mapping[str, Config], plans: Mapping[str, Plan]) -> list[str]:
    """Point out output layers that differ although no arm asks for that, since they can outweigh the backbones."""
    asked_for = any(
        name.startswith("model.lexicon") for plan in plans.values() for name in plan.arm.settings | plan.arm.tune
    )
    trained = [name for name, plan in plans.items() if not plan.arm.source]
    names = [
        name
        for name in ("model.lexicon", "model.lexicon.bias", "model.lexicon.tied")
        if len({differences[name][arm] for arm in trained if differences.get(name, {}).get(arm) is not None}) > 1
    ]
    if asked_for or not names:
        return []
    return [
        f"The arms differ in {' and '.join(names)}, which can outweigh their backbones. To share that, set it in base."
    ]
