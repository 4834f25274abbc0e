"""The recipe steps' options on the command line."""

from functools import cache

import click

from gridtool.cli.options import SectionedCommand, SectionOption
from gridtool.recipe.option import Option, declared_options, flag_of
from gridtool.recipe.step import steps


class RecipeCommand(SectionedCommand):
    """Takes every step's options besides its own."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        theirs = [click_option(it, step.section) for step in steps() for it in step.options]
        return [*theirs, *super().get_params(ctx)]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name for it in self.params for name in (*it.opts, *it.secondary_opts)}
        others = {it.partition("=")[0] for it in args if it.startswith("--") or it == "-h"} - own
        # Help, or an option that is not known yet, brings in other packages' steps.
        declared_options([it[2:].replace("-", "_") for it in others])
        return super().parse_args(ctx, args)


@cache  # click tells options apart by identity
def click_option(option: Option, section: str) -> click.Option:
    names, kind = [flag_of(option.name)], option.type
    if option.default is False:
        return SectionOption(names, section=section, help=option.help, is_flag=True)
    return SectionOption(
        names,
        section=section,
        help=option.help,
        metavar=option.metavar,
        type=click.Choice(kind) if isinstance(kind, tuple) else kind,
        default=option.default if isinstance(kind, tuple) and not option.needs else None,
        multiple=option.repeats or option.default in ([], {}),
    )
