"""The limits on what a request may ask, by the names that `Engine.info` gives them.

Each is defined beside the code that enforces it, and only listed here.
"""

from demur.deciding.audit import messages, records
from demur.deciding.calibration.request import MAX_SCORES
from demur.engine.analysis import mutation
from demur.engine.analysis.evaluation import request as evaluation
from demur.reading.formats import detections
from demur.reading.wire import body, fields, tensors
from demur.scoring.kinds import base, features, memberships, notes
from demur.scoring.kinds.detections import images
from demur.scoring.kinds.language import choices, equivalence, samples
from demur.scoring.kinds.rollouts import streams
from demur_core import duq, fusion
from demur_core.detections import grouping
from demur_core.language import claims, json_values
from demur_core.rollouts import disagreement

LIMITS: dict[str, int] = {
    "max_nesting": body.MAX_NESTING,
    "max_listed_values": body.MAX_VALUES,
    "max_lists_and_objects": body.MAX_CONTAINERS,
    "max_tensor_rank": tensors.MAX_RANK,
    "max_tensor_elements": tensors.MAX_ELEMENTS,
    "max_option_length": fields.MAX_OPTION_LENGTH,
    "max_reply_numbers": base.MAX_REPLY_NUMBERS,
    "max_scores": MAX_SCORES,
    "max_segments": memberships.MAX_SEGMENTS,
    "max_subjects": memberships.MAX_SUBJECTS,
    "max_segment_length": memberships.MAX_NAME_LENGTH,
    "max_note_length": notes.MAX_NOTE_LENGTH,
    "max_audit_record_bytes": records.MAX_RECORD_BYTES,
    "max_audit_records": records.MAX_RECORDS,
    "max_audit_bytes": records.MAX_BYTES,
    "max_labels": messages.MAX_LABELS,
    "max_duq_kernels": duq.MAX_KERNELS,
    "max_duq_differences": duq.MAX_DIFFERENCES,
    "max_passes": images.MAX_PASSES,
    "max_boxes_in_pass": detections.MAX_BOXES_IN_PASS,
    "max_boxes_in_image": images.MAX_BOXES_IN_IMAGE,
    "max_clustered_boxes": grouping.MAX_CLUSTERED_BOXES,
    "max_dbscan_pairs": grouping.MAX_NEIGHBOUR_PAIRS,
    "max_mutation_comparisons": mutation.MAX_COMPARISONS,
    "max_features": features.MAX_FEATURES,
    "max_signals": streams.MAX_SIGNALS,
    "max_chunk_samples": disagreement.MAX_CHUNK_SAMPLES,
    "max_samples": samples.MAX_SAMPLES,
    "max_choices": choices.MAX_CHOICES,
    "max_answer_nesting": json_values.MAX_DEPTH,
    "max_nli_pairs": equivalence.MAX_NLI_PAIRS,
    "max_embedded_pairs": equivalence.MAX_EMBEDDED_PAIRS,
    "max_claim_comparisons": claims.MAX_COMPARISONS,
    "max_fusion_latent": fusion.MAX_LATENT,
    "max_fusion_measurements": fusion.MAX_MEASUREMENTS,
    "max_evaluation_levels": evaluation.MAX_LEVELS,
}
