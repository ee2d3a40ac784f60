"""Fine-tunes MiniLM to tell praise from complaints, and resumes from its last checkpoint if there is one.

Nothing here is specific to Batchyard, so it also runs under `torchrun --nproc-per-node 2 --max-restarts 1`.
"""

import argparse
import itertools
import json
import os
import random
import signal
import zipfile
from pathlib import Path

import torch
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["film", "meal", "hotel", "book", "concert", "lecture", "flight", "game"]
FORMS = ["The {thing} was {word}.", "What a {word} {thing}!", "I found the {thing} rather {word}."]
# By label. The model is tested on words that it was not trained on.
TRAINING_WORDS = [["bad", "dull", "terrible", "poor", "nasty"], ["good", "lovely", "superb", "great", "charming"]]
TEST_WORDS = [["horrible", "boring", "dreadful"], ["wonderful", "delightful", "fantastic"]]


def reviews(tokenizer, words):
    rows = [
        {**tokenizer(form.format(thing=thing, word=word)), "label": label}
        for label, thing, form in itertools.product((0, 1), THINGS, FORMS)
        for word in words[label]
    ]
    random.Random(0).shuffle(rows)
    return rows


def is_whole(checkpoint):
    """Rank 0 writes trainer_state.json last. Trainer can do without a rank's random state, but not with half of one."""
    try:
        json.loads((checkpoint / "trainer_state.json").read_text())
    except (FileNotFoundError, ValueError):
        return False
    return all(zipfile.is_zipfile(file) for file in checkpoint.glob("rng_state*.pth"))


def last_whole_checkpoint(folder):
    """Trainer's own `get_last_checkpoint` would also pick one that a kill left half written."""
    whole = map(str, filter(is_whole, Path(folder).glob("checkpoint-*")))
    return max(whole, key=lambda name: int(name.rpartition("-")[2]), default=None)


class Kill(transformers.TrainerCallback):
    """Plays the out-of-memory killer, in the first try only."""

    def __init__(self, step):
        self.step = step if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0" else None

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step and args.process_index == args.world_size - 1:
            os.kill(os.getpid(), signal.SIGKILL)


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kill-at-step", type=int, help="kill the last rank at this step of the first try")
    kill = Kill(parser.parse_args().kill_at_step)

    arguments = transformers.TrainingArguments(
        "checkpoints",
        max_steps=40,
        save_steps=20,
        save_total_limit=2,
        logging_steps=10,
        per_device_train_batch_size=8,
        use_cpu=not torch.cuda.is_available(),
        ddp_find_unused_parameters=False,
        disable_tqdm=True,
    )
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    trainer = transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2),
        arguments,
        train_dataset=reviews(tokenizer, TRAINING_WORDS),
        processing_class=tokenizer,
        compute_metrics=accuracy,
        callbacks=[kill],
    )
    checkpoint = last_whole_checkpoint(arguments.output_dir)
    print(f"rank {arguments.process_index} of {arguments.world_size} starts from {checkpoint or MODEL}")
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model("model")

    metrics = trainer.predict(reviews(tokenizer, TEST_WORDS)).metrics
    if trainer.is_world_process_zero():
        print(f"accuracy on new words: {metrics['test_accuracy']:.2f}")
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
