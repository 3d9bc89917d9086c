"""A YAML loader for configs: scalars stay text, and size and nesting depth are bounded."""

from typing import Any

import yaml

MAX_DEPTH = 32
MAX_EXPANDED_SIZE = 1_000_000  # nodes plus characters, with every alias expanded


class YamlLimitError(yaml.MarkedYAMLError):
    """The document is valid YAML, but too deep or too large to be a config."""


class TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the typed model, so class names `007` and `no` are intact."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [entry for entry in entries if entry[0].endswith((":null", ":merge"))]
        for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._sizes: dict[yaml.Node, int] = {}
        self._heights: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Check the limits here, where an alias is still a reference and costs nothing."""
        event = self.peek_event()
        mark: Any = event.start_mark
        self._depth += 1
        _require_depth(self._depth, mark)
        node = super().compose_node(parent, index)
        assert node
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._measure_node(node)
            _require_unique_keys(node)
        elif node not in self._sizes:
            problem = f"the alias *{event.anchor} is inside its own anchor"
            raise YamlLimitError(problem=problem, problem_mark=mark)
        return node

    def _measure_node(self, node: yaml.Node) -> None:
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            children = [child for pair in node.value for child in pair]
        self._sizes[node] = 1 + len(node.value) + sum(self._sizes[child] for child in children)
        self._heights[node] = 1 + max((self._heights[child] for child in children), default=0)
        _require_depth(self._heights[node], node.start_mark)
        if self._sizes[node] > MAX_EXPANDED_SIZE:
            problem = f"with aliases expanded, the value exceeds {MAX_EXPANDED_SIZE:,} characters"
            raise YamlLimitError(problem=problem, problem_mark=node.start_mark)


def _require_depth(depth: int, mark: Any) -> None:
    if depth > MAX_DEPTH:
        problem = f"lists and mappings are nested more than {MAX_DEPTH} levels deep"
        raise YamlLimitError(problem=problem, problem_mark=mark)


def _require_unique_keys(node: yaml.Node) -> None:
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"`{key.value}` is set twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
