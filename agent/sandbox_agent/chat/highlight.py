"""Splits code into tokens for the page to colour. The page gets text, never markup."""

from itertools import groupby

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String, _TokenType, is_token_subtype
from pygments.util import ClassNotFound

MAX_CODE = 20_000  # characters. Some lexers are slow on long input that is not in their language
KINDS = {
    "comment": (Comment, Generic.Subheading),
    "keyword": (Keyword, Name.Tag),
    "string": (String, Generic.Inserted),
    "number": (Number,),
    "name": (Name.Function, Name.Class, Name.Builtin, Name.Attribute),
    "deleted": (Generic.Deleted,),
}


def tokens(code: str, language: str) -> list[tuple[str, str]]:
    """Return pairs of a kind and a text. The kind of plain text, and of an unknown language, is ""."""
    try:
        lexer = get_lexer_by_name(language if len(code) <= MAX_CODE else "text")
    except ClassNotFound:
        return [("", code)]
    pairs = ((_kind_of(type), text) for _, type, text in lexer.get_tokens_unprocessed(code + "\n"))
    merged = [(kind, "".join(text for _, text in run)) for kind, run in groupby(pairs, lambda pair: pair[0])]
    merged[-1] = merged[-1][0], merged[-1][1].removesuffix("\n")  # lexers need a last newline
    return merged if "".join(text for _, text in merged) == code else [("", code)]


def _kind_of(type: _TokenType) -> str:
    return next(
        (kind for kind, types in KINDS.items() if any(is_token_subtype(type, of) for of in types)), ""
    )
