import click

import gridtool
from gridtool.cli.options import Parsed, json_option, workers_option
from gridtool.cli.output import note, print_json, progress_bar, say
from gridtool.sizes import format_size

_NAMED = 10


@click.command("pack")
@click.argument("folder")
@click.argument("dest", required=False)
@click.option(
    "--resize", metavar="WxH", help="Store images as decoded RGB pixels of this size, like 320x240 or 224."
)
@click.option("--classes-from", metavar="PACK", help="Number the classes as another split's pack does.")
@click.option("--follow-links", is_flag=True, help="Also pack what links out of FOLDER lead to.")
@click.option("--skip-bad", is_flag=True, help="Leave out, and list, files that do not decode.")
@click.option("--regroup", is_flag=True, help="Lay out a pack so that its most read records lie together.")
@click.option("--overwrite", is_flag=True, help="Replace a DEST that gridtool wrote.")
@workers_option
@json_option
def command(as_json: bool, **options: Parsed) -> None:
    """Gather many small files into a few mappable shards.

    The subfolders of FOLDER become labels. Hidden files and links that lead out of it are skipped.

    \b
      gridtool pack photos photos.pack
      gridtool pack photos photos-224.pack --resize 224
      gridtool pack val val.pack --classes-from train.pack
      gridtool pack photos.pack --regroup
    """
    with progress_bar("Packing") as progress:
        done = gridtool.pack(**options, progress=progress)
    for cause, count in done.skipped.items():
        note(f"skipped {cause}: {count:,}")
    for fault in done.bad.values():
        note(f"left out: {fault}")
    for text in done.notes:
        note(text)
    if as_json:
        print_json(done)
    else:
        files = f"{done.records:,} file{'s' * (done.records != 1)}"
        classes = f"{done.classes:,} class{'es' * (done.classes != 1)}"
        if names := done.class_names:
            classes += f" ({', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)})"
        say(f"{done.path}: {done.status}, {files} in {classes}, {format_size(done.stored_bytes)}")
