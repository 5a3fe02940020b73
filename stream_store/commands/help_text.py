"""What `--help` says about each command, and how it groups commands and flags."""

from typing import NamedTuple


class CommandHelp(NamedTuple):
    """A summary that fits on one line of `--help`, and the arguments of an example."""

    summary: str
    example: str


COMMAND_GROUPS: dict[str, dict[str, CommandHelp]] = {
    "Extract features": {
        "extract": CommandHelp(
            "Extract features from a built-in dataset.", "digits --encoder pixels"
        ),
        "add": CommandHelp(
            "Extract features from your own files.", "birds photos/birds --encoder vit"
        ),
        "concepts": CommandHelp(
            "Group a dataset's classes into fewer labels.",
            "groups --features digits-vit --method random -k 3",
        ),
    },
    "Inspect features and streams": {
        "list": CommandHelp("List the stored feature sets.", "--root data"),
        "show": CommandHelp("Show a feature set's size, classes and origin.", "digits-vit"),
        "verify": CommandHelp("Check the stored files for damage.", "digits-vit"),
        "emit": CommandHelp(
            "Print a stream's tasks, or write its lock file.", "demo --seed 0 --output demo.json"
        ),
        "audit": CommandHelp("Check a stream for leaks between training and test rows.", "demo"),
        "gaps": CommandHelp(
            "Measure the forward transfer from each task to the next.", "demo --tasks 4"
        ),
    },
    "Train and evaluate": {
        "run": CommandHelp(
            "Train one learner on a stream, and print its scores.",
            "birds --set increments=2 --learner slda --save my-model",
        ),
        "compare": CommandHelp(
            "Tune and test several learners, and make a table.",
            "digits-vit --set increments=2 --learner ncm --learner slda --output paper",
        ),
    },
    "Use a saved classifier": {
        "predict": CommandHelp(
            "Classify new data with a saved classifier.", "my-model photos/pets --output labels.csv"
        ),
        "update": CommandHelp(
            "Train a saved classifier on more data or classes.", "my-model photos/pets"
        ),
    },
    "Publish results": {
        "cite": CommandHelp("List the datasets, models and methods to cite.", "paper"),
        "share": CommandHelp("Write a folder from which others can rerun a table.", "paper shared"),
        "report": CommandHelp(
            "Write a web page about streams and their results.", "demo --tasks 4 --output demo.html"
        ),
        "export": CommandHelp("Write a stream's tasks to an HDF5 file.", "demo --output demo.h5"),
    },
    "Detect task boundaries": {
        "record": CommandHelp(
            "Store the training statistics that detectors read.", "demo --tasks 3 --statistics loss"
        ),
        "train-detector": CommandHelp(
            "Train a detector, and save it to a file.",
            "demo --tasks 3 --detector z --output z.safetensors",
        ),
        "protocols": CommandHelp("Rank the Stream paper's 63 simple detectors.", "demo --tasks 3"),
    },
    "Use the DVC pipeline": {
        "init": CommandHelp("Create a DVC project in a folder.", "my-project"),
        "build": CommandHelp(
            "Build everything that params.yaml asks for.", "-- --force --downstream experiments"
        ),
    },
}
COMMAND_HELP = {name: text for group in COMMAND_GROUPS.values() for name, text in group.items()}

# A flag that is not listed here is shown first, under "Options".
FLAG_GROUPS = {
    "Which files and rows to read": (
        "--mirror --unofficial --category --layout --label-file --exclude --subset --encoding "
        "--unlabelled --skip-unreadable --limit --modality --source-option"
    ),
    "Columns of a table": (
        "--header --text-column --label-column --keep-case --domain-column --drop-column --missing"
    ),
    "Splits": "--holdout --split-column --split-names --group-column",
    "Times": "--time-column --date-order --time-format",
    "Encoder": "--model --precision --encoder-option",
    "Detector": "--detector --detector-option --dummy",
    "Stream": "--set --permutations --rotations --tasks --layers --concat",
    "Training and testing": (
        "--batch-size --whole-tasks --whole-batches --checkpoints --test-every --split"
    ),
    "Grid search": "--choose-by --validation-seeds --tune-on",
    "Table": "--score --spread --format",
    "Hardware": "--device --workers --jobs --threads --engine",
    "Storage and messages": "--root --folder --fresh --json --quiet --help",
}
