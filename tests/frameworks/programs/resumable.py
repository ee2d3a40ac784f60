"""Two ranks that save checkpoints under a relative path, and go on from the last one.

    resumable.py plain|ddp|trainer CONTROL

The first time that they reach STOP_STEP they do what the file CONTROL/fault says, if there is one: with `kill` rank 1
dies, and with anything else both wait to be stopped. `plain` keeps its files as Trainer does, and needs no framework.
"""

import os
import shutil
import signal
import sys
import time
from multiprocessing import connection
from pathlib import Path

STEPS, SAVE_STEPS, STOP_STEP, KEPT = 16, 4, 13, 2
RANK = int(os.environ["RANK"])
CONTROL = Path(sys.argv[2])


def report_start(step):
    os.write(1, f"rank {RANK} starts after step {step}\n".encode())


def meet_fault(step):
    """Call it after the step's exchange, by when both ranks have written the checkpoint before."""
    mark = CONTROL / f"{RANK}.stopped"
    if step != STOP_STEP or not (CONTROL / "fault").exists() or mark.exists():
        return
    mark.write_text(os.uname().nodename)
    while RANK == 1 and (CONTROL / "fault").read_text() == "kill":
        if (CONTROL / "0.stopped").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.01)
    time.sleep(600)


def connect():
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if RANK == 0:
        return connection.Listener(address).accept()
    while True:
        try:
            return connection.Client(address)
        except ConnectionRefusedError:
            time.sleep(0.01)


def plain():
    def step_of(folder):
        return int(folder.name.removeprefix("checkpoint-"))

    done = model = state = 0
    if last := max(Path("out").glob("checkpoint-*"), key=step_of, default=None):
        done, model, state = step_of(last), int((last / "model").read_text()), int((last / f"rng-{RANK}").read_text())
    report_start(done)
    peer = connect()
    for step in range(done + 1, STEPS + 1):
        state += RANK + 1
        peer.send(state)
        model += state + peer.recv()
        meet_fault(step)
        if step % SAVE_STEPS == 0:
            folder = Path(f"out/checkpoint-{step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"rng-{RANK}").write_text(str(state))
            if RANK == 0:
                (folder / "model").write_text(str(model))
                by_age = sorted(Path("out").iterdir(), key=lambda each: (each.stat().st_mtime_ns, step_of(each)))
                for old in by_age[:-KEPT]:
                    shutil.rmtree(old)


def ddp():
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model, done = torch.nn.Linear(4, 1), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    if os.path.exists("out/ckpt.pt"):
        saved = torch.load("out/ckpt.pt")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
    report_start(done)
    for step in range(done + 1, STEPS + 1):
        inputs = torch.randn(8, 4, generator=torch.Generator().manual_seed(2 * step + RANK))
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(parallel(inputs), inputs.sum(1, keepdim=True)).backward()
        optimizer.step()
        meet_fault(step)
        if RANK == 0 and step % SAVE_STEPS == 0:
            os.makedirs("out", exist_ok=True)
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, "out/ckpt.pt")
            torch.save(model.state_dict(), "out/weights.pt")
    dist.barrier()
    dist.destroy_process_group()


def trainer():
    import torch
    import transformers
    from transformers.trainer_utils import get_last_checkpoint

    class Faults(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, **_):
            report_start(state.global_step)

        def on_step_end(self, args, state, control, **_):
            meet_fault(state.global_step)

    transformers.set_seed(0)
    # With dropout, the weights come out right only if each rank gets its own random state back.
    config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=8, n_layer=1, n_head=1, resid_pdrop=0.3)
    model = transformers.GPT2LMHeadModel(config)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(32, (128, 8))]
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=STEPS,
        save_steps=SAVE_STEPS,
        save_total_limit=KEPT,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
    )
    # By now accelerate has given a rank that is alone on its machine all the cores, which would round sums otherwise.
    torch.set_num_threads(1)
    training = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Faults()])
    training.train(resume_from_checkpoint=get_last_checkpoint("out") if os.path.isdir("out") else None)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


{"plain": plain, "ddp": ddp, "trainer": trainer}[sys.argv[1]]()
