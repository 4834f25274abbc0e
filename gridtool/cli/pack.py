import click

import gridtool
from gridtool.cli.options import Parsed, json_option, workers_option
from gridtool.cli.output import note, print_json, progress_bar, say
from gridtool.sizes import format_size

_NAMED = 10


@click.command("pack")
@click.argument("paths", nargs=-1, required=True, metavar="SOURCE... DEST")
@click.option(
    "--resize", metavar="WxH", help="Store images as decoded RGB pixels of this size, like 320x240 or 224."
)
@click.option("--group", is_flag=True, help="Make one sample of the files that share a stem.")
@click.option(
    "--group-by", type=click.Choice(["suffix", "folder"]), help="Group, and name the parts by this."
)
@click.option("--classes-from", metavar="PACK", help="Number the classes as another split's pack does.")
@click.option("--follow-links", is_flag=True, help="Also pack what links out of SOURCE lead to.")
@click.option("--skip-bad", is_flag=True, help="Leave out, and list, files that do not decode.")
@click.option("--regroup", is_flag=True, help="Lay out a pack so that its most read records lie together.")
@click.option("--overwrite", is_flag=True, help="Replace a DEST that gridtool wrote.")
@workers_option
@json_option
def command(paths: tuple[str, ...], as_json: bool, **options: Parsed) -> None:
    """Gather many small files into a few mappable shards.

    SOURCE is one folder, or any number of tars and zips. Its subfolders become labels. Hidden files and
    links that lead out of it are skipped.

    \b
      gridtool pack photos photos.pack
      gridtool pack photos photos-224.pack --resize 224
      gridtool pack train-*.tar train.pack --group
      gridtool pack val val.pack --classes-from train.pack
      gridtool pack photos.pack --regroup
    """
    sources, dest = (paths[:-1], paths[-1]) if paths[1:] else (paths, None)
    with progress_bar("Packing") as progress:
        done = gridtool.pack(sources, dest, **options, progress=progress)
    for cause, count in done.skipped.items():
        note(f"skipped {cause}: {count:,}")
    for fault in done.bad.values():
        note(f"left out: {fault}")
    for text in done.notes:
        note(text)
    if as_json:
        print_json(done)
    else:
        files = f"{done.records:,} {'sample' if done.parts else 'file'}{'s' * (done.records != 1)}"
        if done.parts:
            files += f" of {' + '.join(done.parts)}"
        classes = f"{done.classes:,} class{'es' * (done.classes != 1)}"
        if names := done.class_names:
            classes += f" ({', '.join(names[:_NAMED])}{', ...' * (len(names) > _NAMED)})"
        say(f"{done.path}: {done.status}, {files} in {classes}, {format_size(done.stored_bytes)}")
