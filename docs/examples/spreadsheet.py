"""From a spreadsheet as people keep them to an answer: which labels should a model learn first?

The sheet is a made-up log of a camera trap, with a title, ids, dates, temperatures, remarks, blanks and
mixed spellings. The command line gives the same answer: jaxtask transferability survey.xlsx --target Night
"""

from datetime import date, timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from openpyxl import Workbook

import jaxtask
from jaxtask.studies.labels import measure_hardness, measure_transferability


def write_survey(path):
    random, book = Random(0), Workbook()
    sheet = book.active
    sheet.append(["Camera trap survey"])
    sheet.append([])
    sheet.append(["Photo #", "Date", "Animal", "Bird", "Night", "Camera ID", "Temp (°C)", "Notes"])
    for photo in range(400):
        animal = random.choice(["Fox", "fox", "Badger", "Roe deer", "roe-deer", "Crow", "Owl", "Pheasant"])
        night = random.random() < (0.85 if animal.lower() in ("fox", "badger", "owl") else 0.15)
        sheet.append(
            [
                1001 + photo,
                date(2024, 1, 1) + timedelta(photo // 4),
                animal,
                "Y" if animal in ("Crow", "Owl", "Pheasant") else "N",
                random.choice(["Yes", "yes ", "Y", None] if night else ["No", "no", "N", "n/a"]),
                random.choice([10231, 10877, 20411]),
                round(random.gauss(9, 5), 1),
                random.choice(["lens fogged", "check again", *[None] * 20]),
            ]
        )
    book.save(path)


with TemporaryDirectory() as folder:
    write_survey(Path(folder) / "survey.xlsx")
    data = jaxtask.load(Path(folder) / "survey.xlsx")
print(*data.notes, sep="\n", end="\n\n")  # What was left out, and what was assumed.

print(measure_hardness(data).tasks[["task", "hardness", "classes", "rows"]].round(3), end="\n\n")

pairs = measure_transferability(data, targets=["Night"]).pairs
print(pairs[["source", "conditional_entropy", "hardness", "explained", "supported"]].round(3), end="\n\n")

best = pairs.iloc[0]
print(f"To tell Night, pretrain on {best.source}: it explains {best.explained:.0%} of that task.")
