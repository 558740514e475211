"""A language model trained with nextword. It needs: pip install nextword"""

from nextword_plugins.exporters.huggingface import network

# These are defined here because `save_pretrained` copies the file that defines a model's class.


class NextwordConfig(network.Config):
    pass


class NextwordModel(network.Body):
    config_class = NextwordConfig


class NextwordForCausalLM(network.CausalLM):
    config_class = NextwordConfig
