"""Makes a template's tree from a snapshot's."""

from ..guest.protocol.layout import HOME
from .difference import differences
from .edit import Edits
from .maintenance.references import is_damaged, tree_refs
from .repository import DamageError, Repository
from .trees import Trees
from .writer import Writer


def template_files(repository: Repository, tree: str, base: str) -> tuple[str, int, int]:
    """Return the new tree, its size, and the size of its files that differ from those of the image `base`.

    The guest's own folder is emptied. It has the output of commands and the variables of shells, which are no
    business of the template's users.
    """
    if is_damaged(repository, tree_refs([tree])):
        raise DamageError("the snapshot lacks some of its files")
    trees, writer, edits = Trees(repository), Writer(repository), Edits()
    for name in trees.children(trees.child(trees.root(tree), HOME[1:])):
        edits.remove(f"{HOME}/{name}")
    tree, root = edits.write(trees, writer, tree)
    writer.flush()
    image = None if is_damaged(repository, tree_refs([base])) else trees.root(base)
    added = (new for _, _, new in differences(trees, image, root, eager=True) if new and new.is_file)
    sizes = {file.link or number: file.size for number, file in enumerate(added)}
    return tree, root.size, min(root.size, sum(sizes.values()))
