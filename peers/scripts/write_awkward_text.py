"""Write a folder of text that nothing was tuned to, at a scale of 1 or 10."""

import random
import sys
from pathlib import Path

folder, kind, scale = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
draw = random.Random(0)
PARTS = ('12" pipe', 'say "when', "5'11\"", '"a, b"', '"the ""big"" one"', "plain", '"two\nlines"')


def numbers(rows, columns):
    return "".join(",".join(f"{draw.random():.4f}" for _ in range(columns)) + "\n" for _ in range(rows))


folder.mkdir()
if kind == "short":
    (folder / "0.txt").write_text("".join(f"{draw.randint(1000, 9999)}\n" for _ in range(10**5)) * 10 * scale)
elif kind == "long":
    line = "[" + ", ".join(str(draw.randint(10**7, 10**8 - 1)) for _ in range(500_000)) + "]\n"
    (folder / "0.jsonl").write_text(line * 2 * scale)
elif kind == "quotes":
    rows = (f"{n},{draw.choice(PARTS)},{draw.random():.4f},{draw.choice(PARTS)}\n" for n in range(20_000))
    (folder / "0.csv").write_text("id,part,price,remark\n" + "".join(rows) * 10 * scale)
elif kind == "files":
    for number in range(1000 * scale):
        (folder / f"{number}.txt").write_text(numbers(20, 7).replace(",", " "))
elif kind == "tables":
    for number in range(100 * scale):
        (folder / f"{number}.csv").write_text("a,b,c,d,e,f,g\n" + numbers(20, 7))
elif kind == "tiny":
    (folder / "0.csv").write_text("a,b,c,d,e,f,g\n" + numbers(1020 * scale, 7))
