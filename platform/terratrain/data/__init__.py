"""From a file to batches: open, split, shard, stream."""
