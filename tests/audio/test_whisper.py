import numpy as np
import pytest

from flowline import pipe
from flowline_ops import audio

MODEL = "openai/whisper-tiny"


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_whisper_gives_the_same_transcripts_as_with_its_own_preprocessing(samples):
    import librosa
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    paths = sorted((samples / "audio-ogg-speech").glob("*-0000.ogg"))
    processor = WhisperProcessor.from_pretrained(MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)

    def transcribe(features):
        tokens = model.generate(torch.from_numpy(np.stack(features)), task="transcribe")
        return processor.batch_decode(tokens, skip_special_tokens=True)

    sounds = [librosa.load(path, sr=16000)[0] for path in paths]
    expected = transcribe(processor(sounds, sampling_rate=16000).input_features)
    p = (
        pipe.input("path")
        .flat_map("path", ("samples", "rate", "ms"), audio.chunks(30, sample_rate=16000))
        .map(("samples", "rate"), "features", audio.whisper_features())
        .map("features", "text", transcribe, batch_size=8)
        .output("text")
    )

    assert [len(text.split()) > 20 for text in expected] == [True] * 3
    assert list(p.stream(paths)) == expected
