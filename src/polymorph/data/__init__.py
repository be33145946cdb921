"""From folders of pictures to shards, and from shards to batches."""
