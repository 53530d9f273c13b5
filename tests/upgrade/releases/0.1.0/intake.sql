SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA intake;

CREATE TYPE intake.procrastinate_job_event_type AS ENUM (
    'deferred',
    'started',
    'deferred_for_retry',
    'failed',
    'succeeded',
    'cancelled',
    'abort_requested',
    'aborted',
    'scheduled',
    'retried'
);

CREATE TYPE intake.procrastinate_job_status AS ENUM (
    'todo',
    'doing',
    'succeeded',
    'failed',
    'cancelled',
    'aborting',
    'aborted'
);

CREATE TYPE intake.procrastinate_job_to_defer_v1 AS (
	queue_name character varying,
	task_name character varying,
	priority integer,
	lock text,
	queueing_lock text,
	args jsonb,
	scheduled_at timestamp with time zone
);

CREATE FUNCTION intake.procrastinate_cancel_job_v1(job_id bigint, abort boolean, delete_job boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
BEGIN
    IF delete_job THEN
        DELETE FROM procrastinate_jobs
        WHERE id = job_id AND status = 'todo'
        RETURNING id INTO _job_id;
    END IF;
    IF _job_id IS NULL THEN
        IF abort THEN
            UPDATE procrastinate_jobs
            SET abort_requested = true,
                status = CASE status
                    WHEN 'todo' THEN 'cancelled'::procrastinate_job_status ELSE status
                END
            WHERE id = job_id AND status IN ('todo', 'doing')
            RETURNING id INTO _job_id;
        ELSE
            UPDATE procrastinate_jobs
            SET status = 'cancelled'::procrastinate_job_status
            WHERE id = job_id AND status = 'todo'
            RETURNING id INTO _job_id;
        END IF;
    END IF;
    RETURN _job_id;
END;
$$;

CREATE FUNCTION intake.procrastinate_defer_jobs_v1(jobs intake.procrastinate_job_to_defer_v1[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    job_ids bigint[];
BEGIN
    WITH inserted_jobs AS (
        INSERT INTO procrastinate_jobs (queue_name, task_name, priority, lock, queueing_lock, args, scheduled_at)
        SELECT (job).queue_name,
               (job).task_name,
               (job).priority,
               (job).lock,
               (job).queueing_lock,
               (job).args,
               (job).scheduled_at
        FROM unnest(jobs) AS job
        RETURNING id
    )
    SELECT array_agg(id) FROM inserted_jobs INTO job_ids;

    RETURN job_ids;
END;
$$;

CREATE FUNCTION intake.procrastinate_defer_periodic_job_v2(_queue_name character varying, _lock character varying, _queueing_lock character varying, _task_name character varying, _priority integer, _periodic_id character varying, _defer_timestamp bigint, _args jsonb) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
	_job_id bigint;
	_defer_id bigint;
BEGIN
    INSERT
        INTO procrastinate_periodic_defers (task_name, periodic_id, defer_timestamp)
        VALUES (_task_name, _periodic_id, _defer_timestamp)
        ON CONFLICT DO NOTHING
        RETURNING id into _defer_id;

    IF _defer_id IS NULL THEN
        RETURN NULL;
    END IF;

    UPDATE procrastinate_periodic_defers
        SET job_id = (
            SELECT COALESCE((
                SELECT unnest(procrastinate_defer_jobs_v1(
                    ARRAY[
                        ROW(
                            _queue_name,
                            _task_name,
                            _priority,
                            _lock,
                            _queueing_lock,
                            _args,
                            NULL::timestamptz
                        )
                    ]::procrastinate_job_to_defer_v1[]
                ))
            ), NULL)
        )
        WHERE id = _defer_id
        RETURNING job_id INTO _job_id;

    DELETE
        FROM procrastinate_periodic_defers
        USING (
            SELECT id
            FROM procrastinate_periodic_defers
            WHERE procrastinate_periodic_defers.task_name = _task_name
            AND procrastinate_periodic_defers.periodic_id = _periodic_id
            AND procrastinate_periodic_defers.defer_timestamp < _defer_timestamp
            ORDER BY id
            FOR UPDATE
        ) to_delete
        WHERE procrastinate_periodic_defers.id = to_delete.id;

    RETURN _job_id;
END;
$$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE intake.procrastinate_jobs (
    id bigint NOT NULL,
    queue_name character varying(128) NOT NULL,
    task_name character varying(128) NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    lock text,
    queueing_lock text,
    args jsonb DEFAULT '{}'::jsonb NOT NULL,
    status intake.procrastinate_job_status DEFAULT 'todo'::intake.procrastinate_job_status NOT NULL,
    scheduled_at timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    abort_requested boolean DEFAULT false NOT NULL,
    worker_id bigint,
    CONSTRAINT check_not_todo_abort_requested CHECK ((NOT ((status = 'todo'::intake.procrastinate_job_status) AND (abort_requested = true))))
);

CREATE FUNCTION intake.procrastinate_fetch_job_v2(target_queue_names character varying[], p_worker_id bigint) RETURNS intake.procrastinate_jobs
    LANGUAGE plpgsql
    AS $$
DECLARE
	found_jobs procrastinate_jobs;
BEGIN
    WITH candidate AS (
        SELECT jobs.*
            FROM procrastinate_jobs AS jobs
            WHERE
                -- reject the job if its lock has earlier or higher priority jobs
                NOT EXISTS (
                    SELECT 1
                        FROM procrastinate_jobs AS other_jobs
                        WHERE
                            jobs.lock IS NOT NULL
                            AND other_jobs.lock = jobs.lock
                            AND (
                                -- job with same lock is already running
                                other_jobs.status = 'doing'
                                OR
                                -- job with same lock is waiting and has higher priority (or same priority but was queued first)
                                (
                                    other_jobs.status = 'todo'
                                    AND (
                                        other_jobs.priority > jobs.priority
                                        OR (
                                        other_jobs.priority = jobs.priority
                                        AND other_jobs.id < jobs.id
                                        )
                                    )
                                )
                            )
                )
                AND jobs.status = 'todo'
                AND (target_queue_names IS NULL OR jobs.queue_name = ANY( target_queue_names ))
                AND (jobs.scheduled_at IS NULL OR jobs.scheduled_at <= now())
            ORDER BY jobs.priority DESC, jobs.id ASC LIMIT 1
            FOR UPDATE OF jobs SKIP LOCKED
    )
    UPDATE procrastinate_jobs
        SET status = 'doing', worker_id = p_worker_id
        FROM candidate
        WHERE procrastinate_jobs.id = candidate.id
        RETURNING procrastinate_jobs.* INTO found_jobs;

 RETURN found_jobs;
END;
$$;

CREATE FUNCTION intake.procrastinate_finish_job_v1(job_id bigint, end_status intake.procrastinate_job_status, delete_job boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
BEGIN
    IF end_status NOT IN ('succeeded', 'failed', 'aborted') THEN
        RAISE 'End status should be either "succeeded", "failed" or "aborted" (job id: %)', job_id;
    END IF;
    IF delete_job THEN
        DELETE FROM procrastinate_jobs
        WHERE id = job_id AND status IN ('todo', 'doing')
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = end_status,
            abort_requested = false,
            attempts = CASE status
                WHEN 'doing' THEN attempts + 1 ELSE attempts
            END
        WHERE id = job_id AND status IN ('todo', 'doing')
        RETURNING id INTO _job_id;
    END IF;
    IF _job_id IS NULL THEN
        RAISE 'Job was not found or not in "doing" or "todo" status (job id: %)', job_id;
    END IF;
END;
$$;

CREATE FUNCTION intake.procrastinate_notify_queue_abort_job_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload TEXT;
BEGIN
    SELECT json_build_object('type', 'abort_job_requested', 'job_id', NEW.id)::text INTO payload;
	PERFORM pg_notify('procrastinate_queue_v1#' || NEW.queue_name, payload);
	PERFORM pg_notify('procrastinate_any_queue_v1', payload);
	RETURN NEW;
END;
$$;

CREATE FUNCTION intake.procrastinate_notify_queue_job_inserted_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload TEXT;
BEGIN
    SELECT json_build_object('type', 'job_inserted', 'job_id', NEW.id)::text INTO payload;
	PERFORM pg_notify('procrastinate_queue_v1#' || NEW.queue_name, payload);
	PERFORM pg_notify('procrastinate_any_queue_v1', payload);
	RETURN NEW;
END;
$$;

CREATE FUNCTION intake.procrastinate_prune_stalled_workers_v1(seconds_since_heartbeat double precision) RETURNS TABLE(worker_id bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY
    DELETE FROM procrastinate_workers
    WHERE last_heartbeat < NOW() - (seconds_since_heartbeat || 'SECOND')::INTERVAL
    RETURNING procrastinate_workers.id;
END;
$$;

CREATE FUNCTION intake.procrastinate_register_worker_v1() RETURNS TABLE(worker_id bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY
    INSERT INTO procrastinate_workers DEFAULT VALUES
    RETURNING procrastinate_workers.id;
END;
$$;

CREATE FUNCTION intake.procrastinate_retry_job_v1(job_id bigint, retry_at timestamp with time zone, new_priority integer, new_queue_name character varying, new_lock character varying) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
    _abort_requested boolean;
BEGIN
    SELECT abort_requested FROM procrastinate_jobs
    WHERE id = job_id AND status = 'doing'
    FOR UPDATE
    INTO _abort_requested;
    IF _abort_requested THEN
        UPDATE procrastinate_jobs
        SET status = 'failed'::procrastinate_job_status
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = 'todo'::procrastinate_job_status,
            attempts = attempts + 1,
            scheduled_at = retry_at,
            priority = COALESCE(new_priority, priority),
            queue_name = COALESCE(new_queue_name, queue_name),
            lock = COALESCE(new_lock, lock)
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    END IF;

    IF _job_id IS NULL THEN
        RAISE 'Job was not found or not in "doing" status (job id: %)', job_id;
    END IF;
END;
$$;

CREATE FUNCTION intake.procrastinate_retry_job_v2(job_id bigint, retry_at timestamp with time zone, new_priority integer, new_queue_name character varying, new_lock character varying) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
    _abort_requested boolean;
    _current_status procrastinate_job_status;
BEGIN
    SELECT status, abort_requested FROM procrastinate_jobs
    WHERE id = job_id AND status IN ('doing', 'failed')
    FOR UPDATE
    INTO _current_status, _abort_requested;
    IF _current_status = 'doing' AND _abort_requested THEN
        UPDATE procrastinate_jobs
        SET status = 'failed'::procrastinate_job_status
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = 'todo'::procrastinate_job_status,
            attempts = attempts + 1,
            scheduled_at = retry_at,
            priority = COALESCE(new_priority, priority),
            queue_name = COALESCE(new_queue_name, queue_name),
            lock = COALESCE(new_lock, lock)
        WHERE id = job_id AND status IN ('doing', 'failed')
        RETURNING id INTO _job_id;
    END IF;

    IF _job_id IS NULL THEN
        RAISE 'Job was not found or has an invalid status to retry (job id: %)', job_id;
    END IF;

END;
$$;

CREATE FUNCTION intake.procrastinate_trigger_abort_requested_events_procedure_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type)
        VALUES (NEW.id, 'abort_requested'::procrastinate_job_event_type);
    RETURN NEW;
END;
$$;

CREATE FUNCTION intake.procrastinate_trigger_function_scheduled_events_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type, at)
        VALUES (NEW.id, 'scheduled'::procrastinate_job_event_type, NEW.scheduled_at);

	RETURN NEW;
END;
$$;

CREATE FUNCTION intake.procrastinate_trigger_function_status_events_insert_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type)
        VALUES (NEW.id, 'deferred'::procrastinate_job_event_type);
	RETURN NEW;
END;
$$;

CREATE FUNCTION intake.procrastinate_trigger_function_status_events_update_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    WITH t AS (
        SELECT CASE
            WHEN OLD.status = 'todo'::procrastinate_job_status
                AND NEW.status = 'doing'::procrastinate_job_status
                THEN 'started'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'todo'::procrastinate_job_status
                THEN 'deferred_for_retry'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'failed'::procrastinate_job_status
                THEN 'failed'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'succeeded'::procrastinate_job_status
                THEN 'succeeded'::procrastinate_job_event_type
            WHEN OLD.status = 'todo'::procrastinate_job_status
                AND (
                    NEW.status = 'cancelled'::procrastinate_job_status
                    OR NEW.status = 'failed'::procrastinate_job_status
                    OR NEW.status = 'succeeded'::procrastinate_job_status
                )
                THEN 'cancelled'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'aborted'::procrastinate_job_status
                THEN 'aborted'::procrastinate_job_event_type
            WHEN OLD.status = 'failed'::procrastinate_job_status
                AND NEW.status = 'todo'::procrastinate_job_status
                THEN 'retried'::procrastinate_job_event_type
            ELSE NULL
        END as event_type
    )
    INSERT INTO procrastinate_events(job_id, type)
        SELECT NEW.id, t.event_type
        FROM t
        WHERE t.event_type IS NOT NULL;
	RETURN NEW;
END;
$$;

CREATE FUNCTION intake.procrastinate_unlink_periodic_defers_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE procrastinate_periodic_defers
    SET job_id = NULL
    WHERE job_id = OLD.id;
    RETURN OLD;
END;
$$;

CREATE FUNCTION intake.procrastinate_unregister_worker_v1(worker_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM procrastinate_workers
    WHERE id = worker_id;
END;
$$;

CREATE FUNCTION intake.procrastinate_update_heartbeat_v1(worker_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE procrastinate_workers
    SET last_heartbeat = NOW()
    WHERE id = worker_id;
END;
$$;

CREATE TABLE intake.alembic_version (
    version_num character varying(32) NOT NULL
);

CREATE TABLE intake.audits (
    id bigint NOT NULL,
    skill_hash text NOT NULL,
    pipeline text NOT NULL,
    status text NOT NULL,
    files bytea,
    report bytea,
    completed timestamp with time zone,
    tries integer DEFAULT 0 NOT NULL,
    outages integer DEFAULT 0 NOT NULL,
    logs jsonb DEFAULT '[]'::jsonb NOT NULL,
    CONSTRAINT audits_check CHECK (((status = 'completed'::text) = (report IS NOT NULL)))
);

ALTER TABLE intake.audits ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME intake.audits_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE intake.keys (
    name text NOT NULL,
    digest bytea NOT NULL,
    created timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE intake.procrastinate_events (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    type intake.procrastinate_job_event_type,
    at timestamp with time zone DEFAULT now()
);

CREATE SEQUENCE intake.procrastinate_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE intake.procrastinate_events_id_seq OWNED BY intake.procrastinate_events.id;

CREATE SEQUENCE intake.procrastinate_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE intake.procrastinate_jobs_id_seq OWNED BY intake.procrastinate_jobs.id;

CREATE TABLE intake.procrastinate_periodic_defers (
    id bigint NOT NULL,
    task_name character varying(128) NOT NULL,
    defer_timestamp bigint,
    job_id bigint,
    periodic_id character varying(128) DEFAULT ''::character varying NOT NULL
);

CREATE SEQUENCE intake.procrastinate_periodic_defers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE intake.procrastinate_periodic_defers_id_seq OWNED BY intake.procrastinate_periodic_defers.id;

CREATE TABLE intake.procrastinate_workers (
    id bigint NOT NULL,
    last_heartbeat timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE intake.procrastinate_workers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME intake.procrastinate_workers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE intake.submissions (
    id text NOT NULL,
    audit bigint NOT NULL,
    name text NOT NULL,
    submitter text NOT NULL,
    ticket bytea,
    counted boolean NOT NULL,
    created timestamp with time zone DEFAULT now() NOT NULL,
    payment text,
    payment_id text,
    payload bytea,
    approval text,
    proposal bytea,
    CONSTRAINT submissions_check CHECK (((approval IS NULL) OR (NOT (payment IS DISTINCT FROM 'paid'::text))))
);

ALTER TABLE ONLY intake.procrastinate_events ALTER COLUMN id SET DEFAULT nextval('intake.procrastinate_events_id_seq'::regclass);

ALTER TABLE ONLY intake.procrastinate_jobs ALTER COLUMN id SET DEFAULT nextval('intake.procrastinate_jobs_id_seq'::regclass);

ALTER TABLE ONLY intake.procrastinate_periodic_defers ALTER COLUMN id SET DEFAULT nextval('intake.procrastinate_periodic_defers_id_seq'::regclass);

INSERT INTO intake.alembic_version VALUES ('0001');

INSERT INTO intake.audits OVERRIDING SYSTEM VALUE VALUES (1, '0xa41563187b9278c7836b38b870ceb6a01f0881e14c429731b39c3c565e01c00a', '[["static", "6"]]', 'completed', NULL, '\x7b22636f766572616765223a7b226578616d696e6564223a312c22737461676573223a5b7b226e616d65223a227374727563747572616c222c2273656d616e746963223a66616c73657d2c7b226e616d65223a22737461746963222c2273656d616e746963223a66616c73657d5d2c22756e6578616d696e6564223a5b5d7d2c2264696d656e73696f6e73223a7b22636f6e73697374656e637953636f7265223a6e756c6c2c22657866696c74726174696f6e5269736b223a6e756c6c2c22696e6a656374696f6e5269736b223a6e756c6c2c22696e74656e74436c6172697479223a6e756c6c2c2273636f70654164686572656e6365223a6e756c6c7d2c2266696c6573223a5b7b2270617468223a22534b494c4c2e6d64222c22736861323536223a2261343135363331383762393237386337383336623338623837306365623661303166303838316531346334323937333162333963336335363565303163303061222c2273697a65223a38317d5d2c2266696e64696e6773223a5b5d2c22666f726d6174223a312c2266726f6e746d6174746572223a5b7b2270617468223a22534b494c4c2e6d64222c2274657874223a222d2d2d5c6e6e616d653a20636f6d706c657465645c6e6465736372697074696f6e3a20466f726d6174732061207461626c652e5c6e2d2d2d5c6e227d5d2c226f766572616c6c53636f7265223a3130302c22706970656c696e6573223a5b7b226e616d65223a22737461746963222c2276657273696f6e223a2236227d5d2c227265636f6d6d656e646174696f6e223a22526561642074686520736b696c6c206265666f7265206c6f6164696e672069743a2072756c657320616c6f6e652063616e6e6f742073686f77207468617420697420697320736166652e222c22736b696c6c4465736372697074696f6e223a22466f726d6174732061207461626c652e222c22736b696c6c48617368223a22307861343135363331383762393237386337383336623338623837306365623661303166303838316531346334323937333162333963336335363565303163303061222c22736b696c6c4e616d65223a22636f6d706c65746564222c22736b696c6c56657273696f6e223a6e756c6c2c22737472756374757265223a7b226465636c61726564546f6f6c73223a5b5d2c2273637269707473223a5b5d2c2275726c73223a5b5d7d2c2276657264696374223a227265766965775f7265717569726564227d', '2027-01-08 12:51:14.429292+00', 1, 0, '[{"ts": 1799412663461, "level": "info", "stage": "queue", "message": "queued"}, {"ts": 1799412674326, "level": "info", "stage": "audit", "message": "started, try 1"}, {"ts": 1799412674358, "level": "info", "stage": "static", "message": "started"}, {"ts": 1799412674439, "level": "info", "stage": "structural", "message": "done"}, {"ts": 1799412674440, "level": "info", "stage": "static", "message": "done"}, {"ts": 1799412674441, "level": "info", "stage": "result", "message": "review_required 100"}]');
INSERT INTO intake.audits OVERRIDING SYSTEM VALUE VALUES (2, '0x5f3e741e3b065ce65c58fc8b0f206f71269c1e46077e66f235369b97dc65a520', '[["static", "6"]]', 'pending', '\x81a8534b494c4c2e6d64c4532d2d2d0a6e616d653a20696e7465727275707465640a6465736372697074696f6e3a20466f726d6174732061207461626c652e0a2d2d2d0a416c69676e20746865207461626c65277320636f6c756d6e732e0a', NULL, NULL, 0, 0, '[{"ts": 1799412675363, "level": "info", "stage": "queue", "message": "queued"}]');
INSERT INTO intake.audits OVERRIDING SYSTEM VALUE VALUES (3, '0x377bc03fac8294deb4a3fd045941e99ca48b84cede56f9b105030442fa48ae8d', '[["static", "6"]]', 'pending', '\x81a8534b494c4c2e6d64c44e2d2d2d0a6e616d653a207175657565640a6465736372697074696f6e3a20466f726d6174732061207461626c652e0a2d2d2d0a416c69676e20746865207461626c65277320636f6c756d6e732e0a', NULL, NULL, 0, 0, '[{"ts": 1799412675442, "level": "info", "stage": "queue", "message": "queued"}]');
INSERT INTO intake.audits OVERRIDING SYSTEM VALUE VALUES (4, '0x107f8c3833e77d1d96d6997c7501cb687491ff8b65e1ffbf3055739ec096edcd', '[["static", "6"]]', 'pending', '\x81a8534b494c4c2e6d64c44c2d2d2d0a6e616d653a2062756c6b0a6465736372697074696f6e3a20466f726d6174732061207461626c652e0a2d2d2d0a416c69676e20746865207461626c65277320636f6c756d6e732e0a', NULL, NULL, 0, 0, '[{"ts": 1799412682630, "level": "info", "stage": "queue", "message": "queued"}]');

INSERT INTO intake.keys VALUES ('ci', '\x1412e7d196b225fd18e0e01ed7591312909f67e3994e35b737db3ea00a677209', '2027-01-08 12:50:34.349229+00');

INSERT INTO intake.procrastinate_events VALUES (3, 2, 'deferred', '2027-01-08 12:51:15.350695+00');
INSERT INTO intake.procrastinate_events VALUES (4, 3, 'deferred', '2027-01-08 12:51:15.435142+00');
INSERT INTO intake.procrastinate_events VALUES (5, 4, 'deferred', '2027-01-08 12:51:22.586835+00');
INSERT INTO intake.procrastinate_events VALUES (6, 2, 'started', '2027-01-08 12:51:23.35943+00');

INSERT INTO intake.procrastinate_jobs VALUES (3, 'audit', 'audit', 1, NULL, NULL, '{"subject": 3}', 'todo', NULL, 0, false, NULL);
INSERT INTO intake.procrastinate_jobs VALUES (4, 'audit', 'audit', 0, NULL, NULL, '{"subject": 4}', 'todo', NULL, 0, false, NULL);
INSERT INTO intake.procrastinate_jobs VALUES (2, 'audit', 'audit', 1, NULL, NULL, '{"subject": 2}', 'doing', NULL, 0, false, 2);

INSERT INTO intake.procrastinate_workers OVERRIDING SYSTEM VALUE VALUES (2, '2027-01-08 12:51:23.35943+00');

INSERT INTO intake.submissions VALUES ('a06c05a9f1f63e5a7b5058a4bb1b2bb3', 2, 'interrupted', 'key:ci', NULL, false, '2027-01-08 12:51:15.350695+00', NULL, NULL, NULL, NULL, NULL);
INSERT INTO intake.submissions VALUES ('a890662fadf9b34d9b94da85c30d3441', 3, 'queued', 'key:ci', NULL, false, '2027-01-08 12:51:15.435142+00', NULL, NULL, NULL, NULL, NULL);
INSERT INTO intake.submissions VALUES ('aaaa0815753ee137fd07737f0675dcb1', 4, 'bulk', 'operator', NULL, false, '2027-01-08 12:51:22.586835+00', NULL, NULL, NULL, NULL, NULL);
INSERT INTO intake.submissions VALUES ('e07a9fa7d98f96fa15f2902bfc0f584b', 1, 'completed', 'key:ci', NULL, false, '2027-01-08 12:51:03.415454+00', 'paid', 'simulated', NULL, 'pending', '\x7b0a202022666f726d6174223a20312c0a202022636861696e4964223a2033313333372c0a2020227265676973747279223a2022307838333845353333663835333444326634363637343538453841443462394463343665313433443037222c0a2020226d657373616765223a207b0a202020202274797065223a20225374616d70222c0a2020202022736b696c6c48617368223a2022307861343135363331383762393237386337383336623338623837306365623661303166303838316531346334323937333162333963336335363565303163303061222c0a202020202276657264696374223a20227265766965775f7265717569726564222c0a202020202273636f7265223a203130302c0a20202020227265706f7274436964223a2022307861666331353134616130616133333933616238646130613336373231653666343832386431653132623039396434323332316664636433613132303434386539222c0a202020202261756469746f72223a2022307837303939373937304335313831326463334130313043376430316235306530643137646337394338222c0a20202020227265706c61636573223a20302c0a2020202022646561646c696e65223a20313739393439393039390a20207d2c0a2020227265706f7274223a20227b5c22636f7665726167655c223a7b5c226578616d696e65645c223a312c5c227374616765735c223a5b7b5c226e616d655c223a5c227374727563747572616c5c222c5c2273656d616e7469635c223a66616c73657d2c7b5c226e616d655c223a5c227374617469635c222c5c2273656d616e7469635c223a66616c73657d5d2c5c22756e6578616d696e65645c223a5b5d7d2c5c2264696d656e73696f6e735c223a7b5c22636f6e73697374656e637953636f72655c223a6e756c6c2c5c22657866696c74726174696f6e5269736b5c223a6e756c6c2c5c22696e6a656374696f6e5269736b5c223a6e756c6c2c5c22696e74656e74436c61726974795c223a6e756c6c2c5c2273636f70654164686572656e63655c223a6e756c6c7d2c5c2266696c65735c223a5b7b5c22706174685c223a5c22534b494c4c2e6d645c222c5c227368613235365c223a5c22613431353633313837623932373863373833366233386238373063656236613031663038383165313463343239373331623339633363353635653031633030615c222c5c2273697a655c223a38317d5d2c5c2266696e64696e67735c223a5b5d2c5c22666f726d61745c223a312c5c2266726f6e746d61747465725c223a5b7b5c22706174685c223a5c22534b494c4c2e6d645c222c5c22746578745c223a5c222d2d2d5c5c6e6e616d653a20636f6d706c657465645c5c6e6465736372697074696f6e3a20466f726d6174732061207461626c652e5c5c6e2d2d2d5c5c6e5c227d5d2c5c226f766572616c6c53636f72655c223a3130302c5c22706970656c696e65735c223a5b7b5c226e616d655c223a5c227374617469635c222c5c2276657273696f6e5c223a5c22365c227d5d2c5c227265636f6d6d656e646174696f6e5c223a5c22526561642074686520736b696c6c206265666f7265206c6f6164696e672069743a2072756c657320616c6f6e652063616e6e6f742073686f77207468617420697420697320736166652e5c222c5c22736b696c6c4465736372697074696f6e5c223a5c22466f726d6174732061207461626c652e5c222c5c22736b696c6c486173685c223a5c223078613431353633313837623932373863373833366233386238373063656236613031663038383165313463343239373331623339633363353635653031633030615c222c5c22736b696c6c4e616d655c223a5c22636f6d706c657465645c222c5c22736b696c6c56657273696f6e5c223a6e756c6c2c5c227374727563747572655c223a7b5c226465636c61726564546f6f6c735c223a5b5d2c5c22736372697074735c223a5b5d2c5c2275726c735c223a5b5d7d2c5c22766572646963745c223a5c227265766965775f72657175697265645c227d222c0a2020226f7665727269646573223a205b5d2c0a202022616761696e223a2066616c73652c0a2020227369676e6174757265223a206e756c6c0a7d0a');

SELECT pg_catalog.setval('intake.audits_id_seq', 4, true);

SELECT pg_catalog.setval('intake.procrastinate_events_id_seq', 6, true);

SELECT pg_catalog.setval('intake.procrastinate_jobs_id_seq', 4, true);

SELECT pg_catalog.setval('intake.procrastinate_periodic_defers_id_seq', 1, false);

SELECT pg_catalog.setval('intake.procrastinate_workers_id_seq', 2, true);

ALTER TABLE ONLY intake.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);

ALTER TABLE ONLY intake.audits
    ADD CONSTRAINT audits_pkey PRIMARY KEY (id);

ALTER TABLE ONLY intake.audits
    ADD CONSTRAINT audits_skill_hash_pipeline_key UNIQUE (skill_hash, pipeline);

ALTER TABLE ONLY intake.keys
    ADD CONSTRAINT keys_digest_key UNIQUE (digest);

ALTER TABLE ONLY intake.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (name);

ALTER TABLE ONLY intake.procrastinate_events
    ADD CONSTRAINT procrastinate_events_pkey PRIMARY KEY (id);

ALTER TABLE ONLY intake.procrastinate_jobs
    ADD CONSTRAINT procrastinate_jobs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY intake.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY intake.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_unique UNIQUE (task_name, periodic_id, defer_timestamp);

ALTER TABLE ONLY intake.procrastinate_workers
    ADD CONSTRAINT procrastinate_workers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY intake.submissions
    ADD CONSTRAINT submissions_payment_id_key UNIQUE (payment_id);

ALTER TABLE ONLY intake.submissions
    ADD CONSTRAINT submissions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY intake.submissions
    ADD CONSTRAINT submissions_ticket_key UNIQUE (ticket);

CREATE INDEX idx_procrastinate_jobs_worker_not_null ON intake.procrastinate_jobs USING btree (worker_id) WHERE ((worker_id IS NOT NULL) AND (status = 'doing'::intake.procrastinate_job_status));

CREATE INDEX idx_procrastinate_workers_last_heartbeat ON intake.procrastinate_workers USING btree (last_heartbeat);

CREATE INDEX procrastinate_events_job_id_fkey_v1 ON intake.procrastinate_events USING btree (job_id);

CREATE INDEX procrastinate_jobs_id_lock_idx_v1 ON intake.procrastinate_jobs USING btree (id, lock) WHERE (status = ANY (ARRAY['todo'::intake.procrastinate_job_status, 'doing'::intake.procrastinate_job_status]));

CREATE UNIQUE INDEX procrastinate_jobs_lock_idx_v1 ON intake.procrastinate_jobs USING btree (lock) WHERE (status = 'doing'::intake.procrastinate_job_status);

CREATE INDEX procrastinate_jobs_priority_idx_v1 ON intake.procrastinate_jobs USING btree (priority DESC, id) WHERE (status = 'todo'::intake.procrastinate_job_status);

CREATE INDEX procrastinate_jobs_queue_name_idx_v1 ON intake.procrastinate_jobs USING btree (queue_name);

CREATE UNIQUE INDEX procrastinate_jobs_queueing_lock_idx_v1 ON intake.procrastinate_jobs USING btree (queueing_lock) WHERE (status = 'todo'::intake.procrastinate_job_status);

CREATE INDEX procrastinate_periodic_defers_job_id_fkey_v1 ON intake.procrastinate_periodic_defers USING btree (job_id);

CREATE INDEX submissions_counted ON intake.submissions USING btree (submitter, created) WHERE counted;

CREATE INDEX submissions_of_audit ON intake.submissions USING btree (audit);

CREATE INDEX submissions_waiting ON intake.submissions USING btree (created) WHERE (approval = 'pending'::text);

CREATE TRIGGER procrastinate_jobs_notify_queue_job_aborted_v1 AFTER UPDATE OF abort_requested ON intake.procrastinate_jobs FOR EACH ROW WHEN (((old.abort_requested = false) AND (new.abort_requested = true) AND (new.status = 'doing'::intake.procrastinate_job_status))) EXECUTE FUNCTION intake.procrastinate_notify_queue_abort_job_v1();

CREATE TRIGGER procrastinate_jobs_notify_queue_job_inserted_v1 AFTER INSERT ON intake.procrastinate_jobs FOR EACH ROW WHEN ((new.status = 'todo'::intake.procrastinate_job_status)) EXECUTE FUNCTION intake.procrastinate_notify_queue_job_inserted_v1();

CREATE TRIGGER procrastinate_trigger_abort_requested_events_v1 AFTER UPDATE OF abort_requested ON intake.procrastinate_jobs FOR EACH ROW WHEN ((new.abort_requested = true)) EXECUTE FUNCTION intake.procrastinate_trigger_abort_requested_events_procedure_v1();

CREATE TRIGGER procrastinate_trigger_delete_jobs_v1 BEFORE DELETE ON intake.procrastinate_jobs FOR EACH ROW EXECUTE FUNCTION intake.procrastinate_unlink_periodic_defers_v1();

CREATE TRIGGER procrastinate_trigger_scheduled_events_v1 AFTER INSERT OR UPDATE ON intake.procrastinate_jobs FOR EACH ROW WHEN (((new.scheduled_at IS NOT NULL) AND (new.status = 'todo'::intake.procrastinate_job_status))) EXECUTE FUNCTION intake.procrastinate_trigger_function_scheduled_events_v1();

CREATE TRIGGER procrastinate_trigger_status_events_insert_v1 AFTER INSERT ON intake.procrastinate_jobs FOR EACH ROW WHEN ((new.status = 'todo'::intake.procrastinate_job_status)) EXECUTE FUNCTION intake.procrastinate_trigger_function_status_events_insert_v1();

CREATE TRIGGER procrastinate_trigger_status_events_update_v1 AFTER UPDATE OF status ON intake.procrastinate_jobs FOR EACH ROW EXECUTE FUNCTION intake.procrastinate_trigger_function_status_events_update_v1();

ALTER TABLE ONLY intake.procrastinate_events
    ADD CONSTRAINT procrastinate_events_job_id_fkey FOREIGN KEY (job_id) REFERENCES intake.procrastinate_jobs(id) ON DELETE CASCADE;

ALTER TABLE ONLY intake.procrastinate_jobs
    ADD CONSTRAINT procrastinate_jobs_worker_id_fkey FOREIGN KEY (worker_id) REFERENCES intake.procrastinate_workers(id) ON DELETE SET NULL;

ALTER TABLE ONLY intake.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_job_id_fkey FOREIGN KEY (job_id) REFERENCES intake.procrastinate_jobs(id);

ALTER TABLE ONLY intake.submissions
    ADD CONSTRAINT submissions_audit_fkey FOREIGN KEY (audit) REFERENCES intake.audits(id);

