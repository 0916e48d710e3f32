"""The packages in order. Each may use only those before it, which their visibility enforces."""

# docs/architecture.md says what each is for.
LAYERS = [
    "engine/base",
    "engine/json",
    "engine/layout",
    "engine/interop",
    "engine/op",
    "engine/kernel",
    "engine/reshard",
    "engine/solve",
    "engine/explain",
    "engine/sim",
    "engine/transfer",
    "engine/optimise",
    "engine/plan",
    "engine/description",
    "engine/wire",
    "engine/rulefile",
    "rules",
    "rules/paddle",
    "moe",
    "api",
    "cli",
    "python",
]

def layer_groups(name):
    """Declares NAME_PACKAGE for each layer: everyone, other workspaces too, but the layers before it."""
    for index, layer in enumerate(LAYERS):
        native.package_group(
            name = "%s_%s" % (name, layer),
            packages = ["public"] + ["-//%s/..." % lower for lower in LAYERS[:index]],
        )
