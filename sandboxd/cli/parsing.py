"""Parses the arguments of the commands that run a program: `exec` and `ssh`."""

from typing import Any

from typer.core import TyperCommand, TyperOption

NEEDS_TYPER = {"help", "max_output"}  # the options that are neither plain text nor a plain flag


class ExecCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the arguments, and let Typer check them only if there is something to check.

        Its check loads pydantic, which takes longer than all the rest of a short command.
        """
        args = self._with_separator(args)
        given = self.make_parser(ctx).parse_args(list(args))[0]
        is_complete = all(given.get(param.name or "") for param in self.params if param.required)
        if ctx.resilient_parsing or NEEDS_TYPER & given.keys() or not is_complete:
            return super().parse_args(ctx, args)
        ctx.params = {param.name: given.get(param.name or "", param.default) for param in self.params}
        return []

    def _with_separator(self, args: list[str]) -> list[str]:
        """Put `--` where the command starts, so that `exec NAME grep -n x` keeps its -n."""
        options = [param for param in self.params if isinstance(param, TyperOption) and not param.is_flag]
        takes_value = {flag for option in options for flag in option.opts}
        words, seen_name = iter(enumerate(args)), False
        for index, word in words:
            if word == "--":
                break
            if word in takes_value:
                next(words, None)
            elif not word.startswith("-"):
                if seen_name:
                    return [*args[:index], "--", *args[index:]]
                seen_name = True
        return args
