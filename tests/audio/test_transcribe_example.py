import runpy
from pathlib import Path

import pytest


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_whisper_gives_the_same_transcripts_as_with_its_own_preprocessing(samples):
    import librosa
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "transcribe.py")
    paths = sorted((samples / "audio-ogg-speech").glob("*-0000.ogg"))
    processor = WhisperProcessor.from_pretrained(example["MODEL"])
    model = WhisperForConditionalGeneration.from_pretrained(example["MODEL"])
    inputs = processor([librosa.load(path, sr=16000)[0] for path in paths], sampling_rate=16000, return_tensors="pt")
    expected = processor.batch_decode(
        model.generate(inputs.input_features, task="transcribe"), skip_special_tokens=True
    )

    assert [len(text.split()) > 20 for text in expected] == [True] * 3
    rows = list(example["transcribe"].stream(paths))
    assert rows == [(path, 0, text.strip()) for path, text in zip(paths, expected, strict=True)]
