"""Lists the sections of each sort of report, in the order of the page, with their titles and captions.

The reports fill these in with their tables and plots. `write.py` also learns from them which files a report
may write. The episodes report words its own sections, since they depend on its options.
"""

from typing import NamedTuple

MOST_SUBJECTS = 60  # that get a line in the plot of uncertainty over time


class Section(NamedTuple):
    """A part of a report. It shows its plot or, if it names none, its table."""

    plot: str  # the name of its files in plots/
    table: str  # the name of its CSV file
    title: str
    reading: str  # how to read it


CLASSIFIER_SECTIONS = [
    Section(
        "answer_rates",
        "answer_rates",
        "How much a gate would answer",
        "Each bar is the share that a gate answers when it is calibrated on this file for that error. "
        "For advice on another error, run the report with that --alpha.",
    ),
    Section(
        "performance_uncertainty_percentile_cutoff",
        "performance_uncertainty_percentile_cutoff",
        "Accuracy as uncertain rows are dropped",
        "From all rows on the left to the surest on the right. A useful uncertainty makes accuracy rise.",
    ),
    Section(
        "performance_uncertainty_cutoff",
        "performance_uncertainty_cutoff",
        "Accuracy under an uncertainty cut-off",
        "Rows at or under the cut-off are kept. A lower one keeps fewer rows, which should be right "
        "more often.",
    ),
    Section(
        "calibration_reliability",
        "calibration_bins",
        "Are the probabilities calibrated?",
        "Points under the diagonal are overconfident, and points above it too modest. Bins with few "
        "rows are noisy.",
    ),
    Section(
        "calibration_reliability_positive",
        "calibration_bins_positive",
        "Calibration of the positive class",
        "On the diagonal, rows given a probability of 30% are positive 30% of the time.",
    ),
    Section(
        "performance_threshold_sweep",
        "performance_threshold_sweep",
        "Where to put the decision threshold",
        "The other figures use 0.5. A peak elsewhere suggests another threshold, to be confirmed on "
        "fresh rows.",
    ),
    Section(
        "rating_boxplots",
        "rating_summary",
        "Does the model doubt where experts doubt?",
        "Boxes hold the middle half of each rating's rows, and whiskers 90%. If the two doubt alike, "
        "the boxes climb or fall in step.",
    ),
    Section(
        "subject_trajectories",
        "subject_summary",
        "Uncertainty over time",
        f"One line a subject, for up to {MOST_SUBJECTS} with the most rows, coloured by cohort.",
    ),
    Section(
        "cohort_summary",
        "cohort_summary",
        "Cohorts whose label stays or changes",
        "Subjects whose label changes may lie near a boundary. See whether the model is less sure of them.",
    ),
    Section(
        "noise_sensitivity",
        "noise_sensitivity",
        "Sensitivity to noise",
        "As noise lowers accuracy, uncertainty should rise. ECE shows how far confidence strays from "
        "accuracy at each level.",
    ),
    Section(
        "class_balance",
        "dataset_summary",
        "Class balance",
        "Rows in each class, for up to twenty. Where one class dominates, accuracy can flatter, so "
        "read F1 too.",
    ),
]

BY_SEGMENT = Section(
    "",
    "by_segment",
    "By segment",
    "One threshold for the mix can err far more in some segments than overall. Given --segment, "
    "demur calibrate makes a promise for each.",
)

BY_CLASS = Section(
    "",
    "by_class",
    "By class",
    "Recall is the share of a class's rows that are predicted as it. The most missed come first.",
)

LANGUAGE_SECTIONS = [
    Section(
        "",
        "scores_compared",
        "The scores side by side",
        "The cheapest come first. Each answers that share when a gate is calibrated on this file for that "
        "error. AUROC is the chance that a wrong answer is less sure than a right one; 0.5 is chance.",
    ),
    BY_SEGMENT,
    Section(
        "answer_rates",
        "answer_rates",
        "How much each score would answer",
        "At the error that the advice is for. A score that needs only log-probs costs no more calls to the "
        "model. Small differences may be chance.",
    ),
    Section(
        "error_by_share_answered",
        "error_by_share_answered",
        "Error as more is answered",
        "From the surest answers on the left to all on the right. A lower line is a better score.",
    ),
    Section(
        "",
        "surest_errors",
        "The surest wrong answers",
        "These limit what a gate can answer. If some are right after all, mend their labels or the way "
        "that answers are compared.",
    ),
    Section("", "most_uncertain", "The least sure answers", "A gate stops these first."),
]

BY_LABEL = Section("", "by_class", "By label", "A label is predicted from a probability of 0.5.")

REGRESSION_SECTIONS = [
    Section(
        "",
        "interval_widths",
        "How wide calibrated intervals would be",
        "Each row is the coverage guarantee, calibrated on these rows for that alpha. An empty one needs "
        "more rows.",
    ),
    BY_SEGMENT._replace(
        reading="For the report's alpha. Pooled, intervals may hold far fewer labels in one segment. "
        "Given --segment, demur calibrate fits each by itself."
    ),
    Section(
        "error_by_uncertainty",
        "error_by_uncertainty",
        "Error as uncertain rows are dropped",
        "From all rows on the left to the surest on the right. A useful uncertainty makes the error fall.",
    ),
    Section(
        "label_by_prediction",
        "",
        "Labels against predictions",
        "For up to 5,000 rows. A cloud that bends away from the diagonal shows a bias.",
    ),
    Section("", "largest_errors", "The largest errors", "Look here for wrong labels."),
]

DETECTION_SECTIONS = [
    Section(
        "precision_and_recall",
        "precision_and_recall",
        "What each cut-off keeps",
        "Precision is the share of the kept detections that are right. Recall is the share of the true "
        "objects that they find.",
    ),
    Section(
        "",
        "recall_gates",
        "What a bound on missed objects costs",
        "Each row is the recall guarantee, calibrated on these images: the average image loses at most "
        "alpha of its objects. An empty one is out of reach, or needs more images.",
    ),
    BY_SEGMENT,
    Section("", "by_class", "By class", "With every detection kept. The commonest classes come first."),
    Section(
        "",
        "surest_errors",
        "The surest false detections",
        "These limit what a gate can promise. Some may be objects that the annotations lack.",
    ),
]

SEGMENTATION_SECTIONS = [
    Section(
        "",
        "pixel_gates",
        "How many pixels a gate would answer",
        "Each row is the error guarantee on pixels, calibrated on these images for that alpha. "
        "An empty one is out of reach, or needs more images.",
    ),
    Section(
        "",
        "answer_rates",
        "How many whole images a gate would answer",
        "Each row is the error guarantee at this tolerance, calibrated on these images for that alpha.",
    ),
    Section(
        "",
        "recall_gates",
        "What a bound on missed pixels costs",
        "Each row is the recall guarantee for one of the most missed classes, calibrated on these images: "
        "the average image loses at most alpha of that class. Pixel share is how much of the images it "
        "flags to do so. An empty row needs more images of that class.",
    ),
    Section(
        "dice_by_uncertainty",
        "dice_by_uncertainty",
        "Does the score find the bad images?",
        "Above, each point is an image. Below, the most doubtful are dropped first. A useful "
        "score makes the points fall and the line rise.",
    ),
    Section(
        "",
        "scores_compared",
        "The scores side by side",
        "The rank correlation is with 1 less an image's Dice. Small differences may be chance.",
    ),
    BY_SEGMENT,
    Section(
        "",
        "by_class",
        "By class",
        "With all images' pixels pooled. A gate on error may hardly answer a rare class: for one that must "
        "not be missed, calibrate with --guarantee recall.",
    ),
    Section(
        "",
        "worst_images",
        "The worst images",
        "Those with the lowest Dice. The first are drawn below, where doubt is 1 less a pixel's top "
        "probability. Look here for wrong labels.",
    ),
]
