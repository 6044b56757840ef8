"""Video, through PyAV, which comes with the extra `video`. Picture and sound are stamped on one clock."""

from flowline_ops.video._frames import clips, frames
from flowline_ops.video._sample import sample_film
from flowline_ops.video._soundtrack import audio_chunks

__all__ = ["audio_chunks", "clips", "frames", "sample_film"]
