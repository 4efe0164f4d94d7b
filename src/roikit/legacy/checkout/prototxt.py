"""Caffe's network definitions, read for the few values that people edit in them."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from google.protobuf.text_format import ParseError, Tokenizer

from roikit.errors import DataError, SettingsError
from roikit.utils.files import StrPath, read_bytes

_CLOSING = {"{": "}", "<": ">"}
_RESNET_DEPTHS = {6: "res50", 23: "res101", 36: "res152"}  # by the units of the third stage


class TupleLoader(yaml.SafeLoader):
    """A safe loader that accepts the `!!python/tuple` tag of experiment files and layers."""


yaml.add_constructor("tag:yaml.org,2002:python/tuple", TupleLoader.construct_sequence, TupleLoader)


def read_param_str(text: str) -> dict[str, Any]:
    """The parameters of a Python layer."""
    try:
        parameters = yaml.load(text, TupleLoader) or {}
    except yaml.YAMLError:
        parameters = None
    if not isinstance(parameters, dict):
        raise SettingsError(f"the param_str {text!r} is not YAML of the form 'key': value")
    return parameters


class Message(dict[str, list[Any]]):
    """Each field's values: text, or messages."""

    def at(self, *fields: str) -> Any:
        """The first value down a path of fields, or None."""
        value = self.get(fields[0], [None])[0]
        if len(fields) == 1:
            return value
        return value.at(*fields[1:]) if isinstance(value, Message) else None


@dataclass(frozen=True)
class Graph:
    file: Path
    layers: list[Message]

    @classmethod
    def read(cls, path: StrPath) -> "Graph":
        # Caffe lets comments hold any bytes.
        text = read_bytes(path).decode("utf-8-sig", errors="replace")
        try:
            net = _message(Tokenizer(re.split(r"\r\n?|\n", text)), end="")
        except (ParseError, RecursionError) as error:
            raise DataError.of("bad-config", path, f"not a Caffe network: {error}") from None
        layers = [*net.get("layer", ()), *net.get("layers", ())]
        return cls(Path(path), [layer for layer in layers if isinstance(layer, Message)])

    @property
    def names(self) -> list[str]:
        return [str(layer.at("name")) for layer in self.layers]

    @property
    def preset(self) -> str | None:
        """The preset whose trunk has these layers."""
        units = {name for name in self.names if re.fullmatch(r"res4\w+_branch2a", name)}
        if units:
            return _RESNET_DEPTHS.get(len(units))
        if "conv5_3" in self.names:
            return None if "conv5_4" in self.names else "vgg16"
        return {(256, 7): "zf", (512, 7): "vgg-m"}.get(
            (self.outputs("conv5") or 0, self.number("conv1", "convolution_param", "kernel_size"))
        )

    def of_type(self, *kinds: str) -> list[Message]:
        def plain(kind: str) -> str:
            return kind.replace("_", "").lower()

        return [each for each in self.layers if plain(str(each.at("type"))) in map(plain, kinds)]

    def number(self, prefix: str, *fields: str) -> Any:
        """A field of the first layer that has it, and whose name starts with `prefix`; or None."""
        for name, layer in zip(self.names, self.layers, strict=True):
            if name.startswith(prefix) and (text := layer.at(*fields)):
                try:
                    return ast.literal_eval(text)
                except (ValueError, SyntaxError):
                    message = f"{fields[-1]} of the layer {name} is {text}, and not a number"
                    raise DataError.of("bad-config", self.file, message) from None
        return None

    def outputs(self, prefix: str) -> int | None:
        """A layer's `num_output`. It goes by prefix, since people rename the last layers."""
        kinds = ("convolution_param", "inner_product_param")
        counts = (self.number(prefix, kind, "num_output") for kind in kinds)
        return next(filter(None, counts), None)

    def parameters(self, python_layer: str) -> dict[str, Any] | None:
        """The `param_str` of the Python layer of that class, if the network has one."""
        for layer in self.layers:
            if layer.at("python_param", "layer") == python_layer:
                try:
                    return read_param_str(layer.at("python_param", "param_str") or "")
                except SettingsError as error:
                    raise DataError.of("bad-config", self.file, str(error)) from None
        return None


def _message(tokens: Tokenizer, end: str) -> Message:
    """The fields up to the token `end`. protobuf's own parser would need each fork's schema."""
    message = Message()
    while tokens.token != end:
        if tokens.token in ("", *_CLOSING.values()):
            raise ParseError("its braces do not match")
        values = message.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens))
        else:
            values.append(_value(tokens))
    tokens.NextToken()
    return message


def _value(tokens: Tokenizer) -> Message | str:
    """The next value, and any separator after it."""
    value: Message | str = tokens.token
    if tokens.token.startswith(("'", '"')):
        value = tokens.ConsumeByteString().decode(errors="replace")
    elif tokens.token in _CLOSING:
        tokens.NextToken()
        value = _message(tokens, _CLOSING[str(value)])
    elif re.fullmatch(r"[\w.+-]+", tokens.token):
        tokens.NextToken()
    else:
        raise ParseError(f"a field has no value before {tokens.token!r}")
    if tokens.token in (",", ";"):
        tokens.NextToken()
    return value
