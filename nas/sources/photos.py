"""Prepares a dataset from picture files: checks them all, settles the splits, and writes pixels or an index."""

import tempfile
from collections import Counter
from pathlib import Path

from nas.console import say, warn
from nas.datasets.pictures import Location, preparation_for
from nas.errors import NasError
from nas.settings import DatasetSource, is_large
from nas.sources import writing
from nas.sources.folders import Layout, listing
from nas.sources.holdout import hold_out
from nas.sources.scan import Scan

FEWEST_TRAINING_PICTURES = 4  # the search halves them, and batch norm needs two
IMAGENET_STATISTICS = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def prepare_photos(folder: Path, layout: Layout, size: int, options: DatasetSource, imagenet: bool = False) -> None:
    """`imagenet` keeps to that benchmark's ways: its splits as they are, three channels, the usual statistics."""
    locations = [example.location for example in layout.train + layout.test]
    labels = [example.label for example in layout.train + layout.test]
    _report_skipped_entries(layout)
    with writing.whole_folder(folder) as draft, tempfile.TemporaryFile(dir=draft) as scratch:
        scan = Scan(layout.root, locations, preparation_for(3, size), scratch, find_copies=not imagenet)
        _report_unreadable(locations, scan, folder.name, options.skip_unreadable)

        # A split is a list of positions in `locations`.
        train = [at for at in range(len(layout.train)) if at not in scan.problems]
        test = [at for at in range(len(layout.train), len(locations)) if at not in scan.problems]
        if not imagenet:
            conflicts = _find_label_conflicts(locations, scan, labels, train + test)
            train, test = ([index for index in split if index not in conflicts] for split in (train, test))
            train, test = _separate(layout, scan, labels, train, test, options)
            for split in (train, test):  # by content, so that renaming a file changes no result
                split.sort(key=lambda index: (labels[index], scan.digests[index]))
        _check_counts(layout, Counter(labels[at] for at in train), Counter(labels[at] for at in test))

        # The range needs the split, and the split needs the digests, so such images are decoded twice.
        if value_range := _get_value_range(locations, scan, train):
            say(f"Sample values from {value_range[0]:g} to {value_range[1]:g} are scaled to 8 bits")
            scan = Scan(layout.root, locations, preparation_for(3, size, value_range), scratch, not imagenet)

        large = is_large(size)
        channels = 3 if imagenet or any(scan.coloured[at] for at in train) else 1
        for name, split in (("train", train), ("test", test)):
            writing.write_labels(draft, name, [labels[at] for at in split])
            if large:
                writing.write_index(draft, name, [locations[at] for at in split], [scan.digests[at] for at in split])
            else:
                writing.write_images(draft, name, scan.pixels(split, channels), (len(split), channels, size, size))
        statistics = IMAGENET_STATISTICS if imagenet else writing.channel_statistics(scan.pixels(train, channels))
        preparation, source = preparation_for(channels, size, value_range), options.source if large else None
        writing.write_description(draft, layout.classes, preparation, statistics, source)


def _report_skipped_entries(layout: Layout) -> None:
    if layout.skipped:
        warn(
            f"{layout.root}: skipped {len(layout.skipped):,} entries (dangling symlinks, hidden, empty, not images "
            f"or in no class): {listing(layout.skipped)}"
        )
    if layout.has_unused_validation_split:
        say(f"{layout.root}: the validation split is not used, since there is a test split")


def _get_value_range(locations: list[Location], scan: Scan, train: list[int]) -> tuple[float, float] | None:
    """The extremes over the training images that have more than 8 bits per sample, if there are any."""
    ranges = {index: scan.sample_ranges[index] for index in train if index in scan.sample_ranges}
    examples = {sample_range.is_float: locations[index] for index, sample_range in ranges.items()}
    if len(examples) > 1:
        raise NasError(
            f"{examples[True]} has float samples and {examples[False]} has integer samples, "
            "so no single value range fits both: convert the dataset to one sample type"
        )
    if not ranges:
        return None
    return min(each.minimum for each in ranges.values()), max(each.maximum for each in ranges.values())


def _report_unreadable(locations: list[Location], scan: Scan, name: str, skip: bool) -> None:
    for problem in scan.problems.values():
        warn(problem)
    summary = f"{len(scan.problems):,} of {len(scan.digests):,} pictures cannot be read"
    if scan.problems and not skip:
        names = listing([str(locations[index]) for index in scan.problems])
        raise NasError(f"{summary} ({names}): convert or remove them, or set datasets.{name}.skip_unreadable to true")
    if scan.problems:
        warn(f"{summary} and are left out")


def _find_label_conflicts(locations: list[Location], scan: Scan, labels: list[int], indices: list[int]) -> set[int]:
    """Report and return the indices of the images whose pixels occur under more than one label."""
    label_counts = Counter(digest for digest, _ in {(scan.digests[index], labels[index]) for index in indices})
    conflicts = sorted(
        (index for index in indices if label_counts[scan.digests[index]] > 1), key=scan.digests.__getitem__
    )
    if conflicts:
        names = listing([str(locations[index]) for index in conflicts])
        warn(f"Left out {len(conflicts):,} images that are identical to an image of another class: {names}")
    return set(conflicts)


def _separate(
    layout: Layout, scan: Scan, labels: list[int], train: list[int], test: list[int], options: DatasetSource
) -> tuple[list[int], list[int]]:
    """Give two splits that share no picture."""
    digests = scan.digests
    if layout.test:
        tested = {digests[at] for at in test}
        if copies := [str(layout.train[at].location) for at in train if digests[at] in tested]:
            say(f"Left {len(copies):,} pictures out of training that are in the test split too: {listing(copies)}")
    else:
        filed = [labels[at] for at in train], [digests[at] for at in train]
        tested = hold_out(layout.classes, *filed, options.holdout, options.holdout_seed)
        test = [at for at in train if digests[at] in tested]
        say(f"There is no test split, so {len(test):,} of {len(train):,} pictures are held out as one")
    return [at for at in train if digests[at] not in tested], test


def _check_counts(layout: Layout, train: Counter[int], test: Counter[int]) -> None:
    def absent(counts: Counter[int]) -> str:
        return listing([name for label, name in enumerate(layout.classes) if not counts[label]])

    if absent(train):
        raise NasError(f"{layout.root}: no training pictures are left in {absent(train)}")
    if train.total() < FEWEST_TRAINING_PICTURES:
        raise NasError(
            f"{layout.root}: {train.total()} training pictures are too few; {FEWEST_TRAINING_PICTURES} is the least"
        )
    if not test:
        raise NasError(f"{layout.root}: no test pictures are left")
    if absent(test):
        warn(f"The test error says nothing about classes that have no test pictures: {absent(test)}")
