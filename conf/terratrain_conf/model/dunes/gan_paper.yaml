# @package _global_
# The published widths.
model: {kind: gan, width: 128}
