"""The database's tables, as a list of forward migrations. A released migration is never edited.

`record` and `spec` columns hold the JSON of the types in `model`. The other columns repeat the fields that
need an index; `name` is the lower-cased id. Two tables keep older names: `visits` holds each JobNodeRecord, and
`stays` each UsageInterval.
"""

APPLICATION_ID = 0x42595244  # "BYRD"

MIGRATIONS = (
    """
    CREATE TABLE counters (key INTEGER PRIMARY KEY CHECK (key = 1), record TEXT NOT NULL);
    CREATE TABLE machines (name TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE pools (key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
    CREATE TABLE nodes (id TEXT PRIMARY KEY, pool INTEGER NOT NULL, record TEXT NOT NULL);
    CREATE INDEX nodes_by_pool ON nodes (pool, id);
    CREATE TABLE jobs (key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
    CREATE TABLE visits (job INTEGER NOT NULL, node TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (job, node));
    CREATE TABLE schedules (key INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
    CREATE TABLE applications (name TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE certificates (name TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE stays (ended INTEGER NOT NULL, record TEXT NOT NULL);
    CREATE INDEX stays_by_end ON stays (ended);
    CREATE TABLE orders (key INTEGER PRIMARY KEY, record TEXT NOT NULL);

    CREATE TABLE tasks (
        key INTEGER PRIMARY KEY,
        job INTEGER NOT NULL,
        name TEXT NOT NULL,
        finished INTEGER NOT NULL,
        expires INTEGER,
        record TEXT NOT NULL,
        UNIQUE (job, name)
    );
    CREATE INDEX unfinished_tasks ON tasks (key) WHERE NOT finished;
    CREATE INDEX expiring_tasks ON tasks (expires) WHERE expires IS NOT NULL;
    CREATE TABLE task_specs (key INTEGER PRIMARY KEY, spec TEXT NOT NULL);

    -- parent has no type, so that the id '4' and the number 4 stay apart.
    CREATE TABLE satisfied (job INTEGER NOT NULL, parent NOT NULL, PRIMARY KEY (job, parent)) WITHOUT ROWID;

    -- Deleted jobs whose rows are still being removed, a few at a time.
    CREATE TABLE purges (job INTEGER PRIMARY KEY);
    """,
    """
    CREATE TABLE new_tasks (
        key INTEGER PRIMARY KEY,
        job INTEGER NOT NULL,
        name TEXT NOT NULL,
        state TEXT NOT NULL,
        result TEXT,
        expires INTEGER,
        record TEXT NOT NULL,
        UNIQUE (job, name)
    );
    INSERT INTO new_tasks SELECT
        key, job, name, json_extract(record, '$.state'),
        CASE WHEN NOT finished THEN NULL
            WHEN json_extract(record, '$.failure') IS NULL THEN 'success' ELSE 'failure' END,
        expires, record
    FROM tasks;
    DROP TABLE tasks;
    ALTER TABLE new_tasks RENAME TO tasks;
    CREATE INDEX tasks_by_state ON tasks (job, state, name);
    CREATE INDEX failed_tasks ON tasks (job, result, name) WHERE result = 'failure';
    CREATE INDEX expiring_tasks ON tasks (expires) WHERE expires IS NOT NULL;

    -- A row is a JSON array of consecutive events, and `last` is the number of its last.
    CREATE TABLE events (last INTEGER PRIMARY KEY, batch TEXT NOT NULL);
    """,
    """
    CREATE TABLE tries (
        task INTEGER NOT NULL, number INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (task, number)
    ) WITHOUT ROWID;
    -- For queries/timeline.py.
    CREATE INDEX requeued_tasks ON tasks (job)
        WHERE state IN ('active', 'preparing') AND json_extract(record, '$.tries') > 0;
    CREATE TABLE job_secrets (job INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE users (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE discards (key INTEGER PRIMARY KEY, record TEXT NOT NULL);

    -- For queries/queue.py. A job that goes on sorts after all that have ended.
    CREATE INDEX jobs_by_end ON jobs (coalesce(json_extract(record, '$.end_time'), 9223372036854775807));
    CREATE INDEX jobs_by_display_name ON jobs (
        json_extract(record, '$.spec.displayName'), coalesce(json_extract(record, '$.end_time'), 9223372036854775807)
    ) WHERE json_extract(record, '$.spec.displayName') IS NOT NULL;
    CREATE INDEX jobs_by_number ON jobs (json_extract(record, '$.numbers.first'))
        WHERE json_extract(record, '$.numbers.first') IS NOT NULL;

    -- For database.py, so that neither a start nor a decision reads the jobs that are long done.
    CREATE INDEX unsettled_jobs ON jobs (key) WHERE json_extract(record, '$.state') != 'completed'
        OR coalesce(json_extract(record, '$.own_pool'), json_extract(record, '$.notices[#-1].due')) IS NOT NULL;
    CREATE INDEX unsettled_visits ON visits (node)
        WHERE json_extract(record, '$.owes_release') OR json_extract(record, '$.retained[0]') IS NOT NULL;
    CREATE INDEX completed_jobs_by_owner ON jobs (coalesce(json_extract(record, '$.owner'), 0))
        WHERE json_extract(record, '$.state') = 'completed';
    CREATE INDEX jobs_by_folder ON jobs (json_extract(record, '$.spec.workingFiles.version'))
        WHERE json_extract(record, '$.spec.workingFiles.version') IS NOT NULL;
    CREATE INDEX plain_jobs ON jobs (key) WHERE json_extract(record, '$.spec.run') IS NULL;

    -- The jobs that were cancelled while they waited for another. A row may outlast the wait.
    CREATE TABLE successors (
        predecessor INTEGER NOT NULL, job INTEGER NOT NULL, PRIMARY KEY (predecessor, job)
    ) WITHOUT ROWID;

    -- What a search finds a completed job by. One that has no row is searched in its record and its tasks.
    CREATE TABLE job_texts (job INTEGER PRIMARY KEY, text TEXT NOT NULL);

    -- What each user's tasks held in each quarter hour. It outlasts their jobs.
    CREATE TABLE ledger (
        user INTEGER NOT NULL, start INTEGER NOT NULL,
        core_seconds REAL NOT NULL, byte_seconds REAL NOT NULL, gpu_seconds REAL NOT NULL,
        PRIMARY KEY (start, user)
    ) WITHOUT ROWID;

    -- The machines that may have the only copy of a task's private directory.
    CREATE TABLE unsaved (task INTEGER NOT NULL, machine TEXT NOT NULL, PRIMARY KEY (task, machine)) WITHOUT ROWID;
    CREATE INDEX unsaved_by_machine ON unsaved (machine);

    -- Earlier tries left no record, so the numbers start with the one that is under way.
    UPDATE tasks SET record = json_set(record, '$.tries', 1) WHERE state = 'running';

    -- A job now counts its tasks that were stopped, and its releases that failed.
    UPDATE jobs SET record = json_set(
        record,
        '$.cancelled_tasks', (
            SELECT count(*) FROM tasks WHERE job = jobs.key AND result = 'failure'
                AND json_extract(tasks.record, '$.failure.code') = 'TaskEnded'
                AND json_extract(tasks.record, '$.failure.message') GLOB 'The task was terminated.*'
        ),
        '$.timed_out_tasks', (
            SELECT count(*) FROM tasks WHERE job = jobs.key AND result = 'failure'
                AND json_extract(tasks.record, '$.failure.code') = 'TaskEnded'
                AND json_extract(tasks.record, '$.failure.message') GLOB 'The task was ended because it ran longer *'
        ),
        '$.failed_releases', (
            SELECT count(*) FROM visits WHERE job = jobs.key AND json_type(visits.record, '$.release.failure') NOTNULL
        )
    );

    -- On Ray a machine was requested for one node, and went with it. A request that was not met has no address.
    DELETE FROM machines WHERE json_extract(record, '$.address') = '';
    UPDATE machines SET record = json_remove(record, '$.pool', '$.dedicated', '$.vm_size');
    UPDATE machines SET record = json_set(record, '$.is_leaving', json('true')) WHERE json_extract(record, '$.lost');

    -- `batchyard run` kept the address of a job's outputs in its metadata, as batchyard-outputs/FOLDER/.
    UPDATE jobs SET record = coalesce((
        SELECT json_set(
            jobs.record, '$.outputs_version', 1,
            '$.outputs_folder', rtrim(substr(json_extract(value, '$.value'), 19), '/')
        ) FROM json_each(jobs.record, '$.spec.metadata')
        WHERE json_extract(value, '$.name') = 'batchyard-outputs' AND json_extract(value, '$.value') GLOB
            'batchyard-outputs/' || json_extract(jobs.record, '$.spec.id') || '-????????/'
    ), record);

    -- Sums over the completed jobs, for each pool and for all of them as '*'. The triggers keep them true.
    CREATE TABLE totals (
        pool TEXT, owner INTEGER, jobs INTEGER, active INTEGER, running INTEGER, succeeded INTEGER, failed INTEGER,
        retries INTEGER, wait_time INTEGER, wall_time INTEGER, user_time INTEGER, kernel_time INTEGER,
        read_bytes INTEGER, write_bytes INTEGER, read_operations INTEGER, write_operations INTEGER,
        PRIMARY KEY (pool, owner)
    ) WITHOUT ROWID;
    -- SQLite has no procedures. A row that is put into this view adds a job to the sums, or takes it out.
    CREATE VIEW counted (job, sign) AS SELECT NULL, NULL;
    CREATE TRIGGER count_job INSTEAD OF INSERT ON counted BEGIN
        INSERT INTO totals SELECT
            pool, coalesce(json_extract(new.job, '$.owner'), 0), new.sign,
            new.sign * coalesce(json_extract(new.job, '$.task_counts.active'), 0),
            new.sign * coalesce(json_extract(new.job, '$.task_counts.running'), 0),
            new.sign * coalesce(json_extract(new.job, '$.task_counts.succeeded'), 0),
            new.sign * coalesce(json_extract(new.job, '$.task_counts.failed'), 0),
            new.sign * coalesce(json_extract(new.job, '$.retries'), 0),
            new.sign * coalesce(json_extract(new.job, '$.wait_time'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[0]'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[1]'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[2]'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[4]'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[5]'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[6]'), 0),
            new.sign * coalesce(json_extract(new.job, '$.usage[7]'), 0)
        FROM (SELECT '*' AS pool UNION SELECT lower(json_extract(new.job, '$.pool_id'))) WHERE TRUE
        ON CONFLICT (pool, owner) DO UPDATE SET
            jobs = jobs + excluded.jobs, active = active + excluded.active, running = running + excluded.running,
            succeeded = succeeded + excluded.succeeded, failed = failed + excluded.failed,
            retries = retries + excluded.retries, wait_time = wait_time + excluded.wait_time,
            wall_time = wall_time + excluded.wall_time, user_time = user_time + excluded.user_time,
            kernel_time = kernel_time + excluded.kernel_time,
            read_bytes = read_bytes + excluded.read_bytes, write_bytes = write_bytes + excluded.write_bytes,
            read_operations = read_operations + excluded.read_operations,
            write_operations = write_operations + excluded.write_operations;
        DELETE FROM totals WHERE pool IN ('*', lower(json_extract(new.job, '$.pool_id'))) AND jobs = 0;
    END;
    CREATE TRIGGER count_added AFTER INSERT ON jobs WHEN json_extract(new.record, '$.state') = 'completed'
        BEGIN INSERT INTO counted VALUES (new.record, 1); END;
    CREATE TRIGGER count_changed AFTER UPDATE ON jobs
        WHEN 'completed' IN (json_extract(old.record, '$.state'), json_extract(new.record, '$.state'))
    BEGIN
        INSERT INTO counted SELECT old.record, -1 WHERE json_extract(old.record, '$.state') = 'completed';
        INSERT INTO counted SELECT new.record, 1 WHERE json_extract(new.record, '$.state') = 'completed';
    END;
    CREATE TRIGGER count_deleted AFTER DELETE ON jobs WHEN json_extract(old.record, '$.state') = 'completed'
        BEGIN INSERT INTO counted VALUES (old.record, -1); END;
    INSERT INTO counted SELECT record, 1 FROM jobs WHERE json_extract(record, '$.state') = 'completed';
    """,
)
