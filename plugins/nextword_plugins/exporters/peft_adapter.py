"""Exports the adapters of a LoRA run as a folder that the `peft` library loads."""

import copy
from pathlib import Path

import torch

from nextword import Exporter, Model, Task
from nextword.errors import require
from nextword.files import new_folder
from nextword.privacy import names_only
from nextword.runs import checkpoint
from nextword.runs.importing import locate
from nextword_plugins.hub import Source
from nextword_plugins.models.pretrained import Pretrained
from nextword_plugins.regularizers.lora import plain_name

INSTEAD = "--format huggingface gives the merged model."


class PEFT(Exporter):
    """The adapters of a LoRA run, without their base model, as a folder for `peft`."""

    writes_folder = True
    example_model = "LoRA"

    def objection(self, task: Task) -> str | None:
        if isinstance(task, Pretrained) and task.adapted:
            return None
        return "the run was not trained with --model.regularizers+=LoRA."

    def write(self, model: Model, path: Path) -> None:
        from peft import get_peft_model_state_dict
        from safetensors.torch import save

        task = model.task
        config = copy.deepcopy(task.adapted.active_peft_config)
        config.inference_mode = True
        config.task_type = "CAUSAL_LM" if task.auto_class == Pretrained.auto_class else None
        config.base_model_name_or_path = names_only(task.source)
        if task.source:
            require(not task.source.startswith("..."), f"The run's config.yaml names its base, and is gone. {INSTEAD}")
            is_folder = Path(task.source).is_absolute()
            config.revision = None if is_folder else task.revision
            _require_base(task, f"{task.source}@{config.revision}" if config.revision else task.source)
        weights = get_peft_model_state_dict(task.adapted, save_embedding_layers=False)
        with new_folder(path) as folder:
            config.save_pretrained(str(folder))
            on_cpu = {name: weight.cpu().contiguous() for name, weight in weights.items()}
            (folder / "adapter_model.safetensors").write_bytes(save(on_cpu, {"format": "pt"}))


def _require_base(task: Pretrained, source: str) -> None:
    """Refuse adapters whose frozen weights are not those of the model that the folder would name."""
    require(not Source(source).is_adapter, f"These adapters were trained on top of another, {source}. {INSTEAD}")
    base = checkpoint.read(locate(f"hf:{source}")).state_dict
    for name, weight in task.state_dict().items():
        if ".lora_" not in name:
            stored = base.get(plain_name(name))
            same = stored is not None and torch.equal(stored.to(weight.dtype), weight.cpu())
            require(same, f"These adapters were trained on other weights than those of {source}. {INSTEAD}")
