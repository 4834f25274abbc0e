"""Write at least BYTES of seeded text of one KIND, by repeating a block of 100,000 records."""

import json
import random
import sys

path, kind, size = sys.argv[1], sys.argv[2], int(float(sys.argv[3]))
pick = random.Random(0)
words = ["".join(pick.choices("abcdefghijklmnopqrstuvwxyz", k=pick.randint(2, 9))) for _ in range(5000)]


def prose(most):
    return " ".join(pick.choices(words, k=pick.randint(3, most)))


def quoted(number):
    extra = pick.choice(["", "", ", and so on", ' ""so"" she said', "\nP.S."])
    return f'{number},"{prose(6)}","{prose(40)}{extra}",{pick.random():.3f}'


header, record = {
    "numeric": (
        ",".join(f"c{n}" for n in range(50)) + "\n",
        lambda _: ",".join(f"{pick.gauss():.4f}" for _ in range(50)),
    ),
    "quoted": ("id,title,body,score\n", quoted),
    "jsonl": ("", lambda number: json.dumps({"id": number, "text": prose(100)})),
    "short": ("", str),
}[kind]
block = "".join(record(number) + "\n" for number in range(100_000)).encode()
with open(path, "wb") as file:
    file.write(header.encode())
    while file.tell() < size:
        file.write(block)
