SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE TYPE public.depute_change_1 AS (
	id text,
	entries bytea,
	count integer,
	kinds integer,
	key bytea,
	state integer,
	status_at double precision,
	status bytea,
	release boolean,
	due double precision,
	extras text,
	is_new boolean,
	agent text,
	tenant text,
	caller text,
	context_id text,
	skill text,
	created_at double precision,
	awaited boolean,
	epoch bigint,
	seq bigint,
	if_status_at double precision,
	wake boolean,
	progress boolean
);
CREATE FUNCTION public.depute_commit_1(changes public.depute_change_1[], holder text, lease double precision, at_once double precision, hints text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    c depute_change_1;
    was depute_tasks;
    log_end bigint;
    ends bigint[] := '{}';
    free bytea[];
    created depute_change_1[] := '{}';
    moves depute_counts[] := '{}';
    extras jsonb;
    hook depute_webhooks;
BEGIN
    PERFORM FROM depute_tasks
    WHERE id = ANY(ARRAY(SELECT id FROM unnest(changes) WHERE NOT is_new)) ORDER BY id FOR UPDATE;
    WITH taken AS (
        INSERT INTO depute_messages
        SELECT key, id FROM unnest(changes) WITH ORDINALITY WHERE key IS NOT NULL
        ORDER BY key, ordinality
        ON CONFLICT DO NOTHING RETURNING key
    ) SELECT coalesce(array_agg(key), '{}') INTO free FROM taken;
    FOREACH c IN ARRAY changes LOOP
        IF c.key IS NOT NULL THEN
            IF NOT c.key = ANY(free) THEN
                ends := ends || NULL::bigint;
                CONTINUE;
            END IF;
            free := array_remove(free, c.key);
        END IF;
        IF c.is_new THEN
            log_end := c.count;
            created := created || c;
        ELSE
            SELECT * INTO was FROM depute_tasks WHERE id = c.id AND CASE
                WHEN c.epoch IS NOT NULL THEN epoch = c.epoch AND seq = c.seq
                ELSE state NOT IN (3, 4, 5, 7) AND status_at = coalesce(c.if_status_at, status_at)
            END;
            IF NOT FOUND THEN
                DELETE FROM depute_messages WHERE key = c.key;
                ends := ends || NULL::bigint;
                CONTINUE;
            END IF;
            log_end := was.seq + c.count;
            UPDATE depute_tasks SET
                seq = log_end,
                state = coalesce(c.state, state),
                status_at = coalesce(c.status_at, status_at),
                status = coalesce(c.status, status),
                deaths = CASE WHEN c.progress THEN 0 ELSE deaths END,
                runner = CASE WHEN c.release THEN NULL ELSE runner END,
                due = CASE
                    WHEN c.release THEN c.due WHEN c.wake AND runner IS NULL THEN at_once ELSE due
                END
            WHERE id = c.id;
            IF c.state != was.state THEN
                moves := moves
                    || (was.agent, was.state, was.tenant, was.caller, 0, -1)::depute_counts
                    || (was.agent, c.state, was.tenant, was.caller, 0, 1)::depute_counts;
            END IF;
            IF c.count > 0 THEN
                INSERT INTO depute_log VALUES (c.id, log_end, c.kinds, c.status_at, c.entries);
            END IF;
            IF c.kinds & 6 != 0 THEN
                UPDATE depute_webhooks SET due = at_once
                WHERE task_id = c.id AND due IS NULL AND given_up IS NULL;
            END IF;
            IF c.release AND c.due IS NULL AND coalesce(c.state, was.state) IN (3, 4, 5, 7) THEN
                DELETE FROM depute_secrets WHERE task_id = c.id;
            END IF;
        END IF;
        ends := ends || log_end;
        CONTINUE WHEN c.extras IS NULL;
        extras := c.extras;
        IF extras ? 'secret' THEN
            INSERT INTO depute_secrets
            SELECT * FROM jsonb_populate_record(NULL::depute_secrets, extras -> 'secret');
        END IF;
        IF extras ? 'webhook' THEN
            hook := jsonb_populate_record(NULL::depute_webhooks, extras -> 'webhook');
            DELETE FROM depute_webhooks WHERE task_id = c.id AND id = hook.id AND key != hook.key;
            INSERT INTO depute_webhooks AS known
                (key, task_id, id, slot, version, origin, sealed, agent, since, due)
            VALUES (
                hook.key, c.id, hook.id, hook.slot, hook.version, hook.origin, hook.sealed,
                coalesce(c.agent, was.agent), CASE WHEN c.is_new THEN 1 ELSE log_end END, at_once
            )
            ON CONFLICT (key) DO UPDATE SET
                sealed = hook.sealed, failures = 0, failing_since = NULL, given_up = NULL,
                due = CASE
                    WHEN known.runner IS NULL AND known.failures > 0 THEN at_once ELSE known.due
                END;
        END IF;
    END LOOP;
    WITH new AS (SELECT * FROM unnest(created)), tasks AS (
        INSERT INTO depute_tasks
        SELECT id, agent, tenant, caller, context_id, skill, state, status_at, count, epoch, 0,
            created_at, CASE WHEN NOT release THEN holder END,
            CASE WHEN release THEN due ELSE date_part('epoch', clock_timestamp()) + lease END,
            status, awaited
        FROM new
    ), segments AS (
        INSERT INTO depute_log SELECT id, count, kinds, status_at, entries FROM new WHERE count > 0
    )
    SELECT moves || array_agg((agent, state, tenant, caller, 0, 1)::depute_counts) INTO moves
    FROM new;
    INSERT INTO depute_counts AS known
    SELECT agent, state, tenant, caller, pg_backend_pid() % 16, sum(n) FROM unnest(moves)
    GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3, 4
    ON CONFLICT (agent, state, tenant, caller, shard) DO UPDATE SET n = known.n + excluded.n;
    IF hints != '{}' THEN
        PERFORM pg_notify('depute', hint) FROM unnest(hints) AS hint;
    END IF;
    RETURN ends;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.depute_counts (
    agent text NOT NULL COLLATE pg_catalog."C",
    state integer NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    shard integer DEFAULT 0 NOT NULL,
    n bigint NOT NULL
)
WITH (fillfactor='50');
CREATE TABLE public.depute_log (
    task_id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    kinds integer NOT NULL,
    status_at double precision,
    entries bytea NOT NULL
);
CREATE TABLE public.depute_messages (
    key bytea NOT NULL,
    task_id text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.depute_schema (
    version integer
);
CREATE TABLE public.depute_secrets (
    name text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL COLLATE pg_catalog."C",
    sealed text NOT NULL
);
CREATE TABLE public.depute_shelf (
    name text NOT NULL COLLATE pg_catalog."C",
    value bytea NOT NULL,
    stamp text NOT NULL,
    expires double precision
);
CREATE TABLE public.depute_tasks (
    id text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    caller text NOT NULL COLLATE pg_catalog."C",
    context_id text NOT NULL COLLATE pg_catalog."C",
    skill text NOT NULL,
    state integer NOT NULL,
    status_at double precision NOT NULL,
    seq bigint NOT NULL,
    epoch bigint NOT NULL,
    deaths integer NOT NULL,
    created_at double precision NOT NULL,
    runner text,
    due double precision,
    status bytea NOT NULL,
    awaited boolean DEFAULT false NOT NULL
);
CREATE TABLE public.depute_webhooks (
    key text NOT NULL COLLATE pg_catalog."C",
    task_id text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL,
    slot integer NOT NULL,
    agent text NOT NULL COLLATE pg_catalog."C",
    version text NOT NULL,
    origin text NOT NULL,
    since bigint NOT NULL,
    "position" bigint DEFAULT 0 NOT NULL,
    horizon bigint DEFAULT 0 NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    runner text,
    due double precision,
    failures integer DEFAULT 0 NOT NULL,
    failing_since double precision,
    given_up double precision,
    sealed text NOT NULL,
    attempts bytea DEFAULT '\x'::bytea NOT NULL
);
INSERT INTO public.depute_counts VALUES ('Old', 8, '', '', 11, 1);
INSERT INTO public.depute_counts VALUES ('Old', 3, '', '', 7, 1);
INSERT INTO public.depute_counts VALUES ('Old', 3, '', '', 11, 1);
INSERT INTO public.depute_counts VALUES ('Old', 6, '', '', 0, 6);
INSERT INTO public.depute_counts VALUES ('Old', 2, '', '', 11, 5);
INSERT INTO public.depute_counts VALUES ('Old', 6, '', '', 11, 7);
INSERT INTO public.depute_counts VALUES ('Old', 2, '', '', 7, 3);
INSERT INTO public.depute_counts VALUES ('Old', 2, '', '', 0, 2);
INSERT INTO public.depute_counts VALUES ('Old', 2, '', '', 15, 1);
INSERT INTO public.depute_counts VALUES ('Old', 6, '', '', 15, 0);
INSERT INTO public.depute_counts VALUES ('Old', 5, '', '', 7, 2);
INSERT INTO public.depute_counts VALUES ('Old', 6, '', '', 7, 5);
INSERT INTO public.depute_counts VALUES ('Old', 1, '', '', 15, 1);
INSERT INTO public.depute_counts VALUES ('Old', 8, '', '', 0, 1);
INSERT INTO public.depute_counts VALUES ('Old', 3, '', '', 0, 1);
INSERT INTO public.depute_log VALUES ('01a2c419-20c1-76bf-96d9-cdfc5b477c26', 2, 3, 1704067200.388564, convert_to('{"task":{"id":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","contextId":"after an expired question","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:00:00.382042Z"},"history":[{"messageId":"01a2c419-2051-7d4c-92d3-c048470497c9","contextId":"after an expired question","taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"after_expiry"}}]}}
{"statusUpdate":{"taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","contextId":"after an expired question","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:00:00.388564Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-20c1-76bf-96d9-cdfc5b477c26', 4, 11, 1704067200.42381, convert_to('{"record":{"key":["ask","Gift wrap?",1,1],"at":1704067200.42381,"value":"01a2c419-20c8-74c9-a5de-8dc982f709e0","until":1704067260.42381,"ran":0.036}}
{"statusUpdate":{"taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","contextId":"after an expired question","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-20c8-74c9-a5de-8dc982f709e0","contextId":"after an expired question","taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","role":"ROLE_AGENT","parts":[{"text":"Gift wrap?"}]},"timestamp":"2024-01-01T00:00:00.423810Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 2, 3, 1704067200.463442, convert_to('{"task":{"id":"01a2c419-2112-7323-b152-c33d6a8d7d08","contextId":"after finished sleeps","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:00:00.463073Z"},"history":[{"messageId":"01a2c419-2108-75a7-ae81-f0416df6eb54","contextId":"after finished sleeps","taskId":"01a2c419-2112-7323-b152-c33d6a8d7d08","role":"ROLE_USER","parts":[{"text":"2"}],"metadata":{"skillId":"sleeper"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2112-7323-b152-c33d6a8d7d08","contextId":"after finished sleeps","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:00:00.463442Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 3, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",1,1],"at":1704067200.4649425,"until":1704067260.4649425,"ran":0.002}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-20c1-76bf-96d9-cdfc5b477c26', 6, 10, 1704067260.439297, convert_to('{"statusUpdate":{"taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","contextId":"after an expired question","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:01:00.439297Z"}}}
{"record":{"key":["expiry","Gift wrap?",1,1],"at":1704067260.4393892,"ran":0.041}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-20c1-76bf-96d9-cdfc5b477c26', 7, 8, NULL, convert_to('{"record":{"key":["step","skip wrapping",1,1],"at":1704067260.449214,"value":"skip wrapping before","began":1704067260.4490693,"ran":0.051}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-20c1-76bf-96d9-cdfc5b477c26', 9, 11, 1704067260.454477, convert_to('{"record":{"key":["ask","Ship it?",1,1],"at":1704067260.4544773,"value":"01a2c419-213e-701b-89c9-166f2363b089","ran":0.057}}
{"statusUpdate":{"taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","contextId":"after an expired question","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-213e-701b-89c9-166f2363b089","contextId":"after an expired question","taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","role":"ROLE_AGENT","parts":[{"text":"Ship it?"}]},"timestamp":"2024-01-01T00:01:00.454477Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 4, 8, NULL, convert_to('{"record":{"key":["step","poll",1,1],"at":1704067260.4725375,"value":"poll before","began":1704067260.472422,"ran":0.003}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 5, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",2,1],"at":1704067260.4780529,"until":1704067320.4780529,"ran":0.008}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 6, 8, NULL, convert_to('{"record":{"key":["step","poll",2,1],"at":1704067320.4858534,"value":"poll before","began":1704067320.4857292,"ran":0.009}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 7, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",3,1],"at":1704067320.4926646,"until":1704153720.4926646,"ran":0.015}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2184-73ca-a11c-c0d595bcbe81', 2, 3, 1704067380.577052, convert_to('{"task":{"id":"01a2c419-2184-73ca-a11c-c0d595bcbe81","contextId":"ended","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.576803Z"},"history":[{"messageId":"00000000-0000-4000-8000-000000000001","contextId":"ended","taskId":"01a2c419-2184-73ca-a11c-c0d595bcbe81","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"plain"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2184-73ca-a11c-c0d595bcbe81","contextId":"ended","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.577052Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2184-73ca-a11c-c0d595bcbe81', 3, 8, NULL, convert_to('{"record":{"key":["step","work",1,1],"at":1704067380.578436,"value":"work before","began":1704067380.5782843,"ran":0.001}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2184-73ca-a11c-c0d595bcbe81', 5, 6, 1704067380.580516, convert_to('{"artifactUpdate":{"taskId":"01a2c419-2184-73ca-a11c-c0d595bcbe81","contextId":"ended","artifact":{"artifactId":"result","name":"result","parts":[{"text":"work before"}]},"lastChunk":true}}
{"statusUpdate":{"taskId":"01a2c419-2184-73ca-a11c-c0d595bcbe81","contextId":"ended","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2024-01-01T00:03:00.580516Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-218b-725b-b13e-03a5c783bed9', 2, 3, 1704067380.585235, convert_to('{"task":{"id":"01a2c419-218b-725b-b13e-03a5c783bed9","contextId":"webhook owed","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.584016Z"},"history":[{"messageId":"01a2c419-2189-7ed1-a5ec-1cc15b394458","contextId":"webhook owed","taskId":"01a2c419-218b-725b-b13e-03a5c783bed9","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"plain"}}]}}
{"statusUpdate":{"taskId":"01a2c419-218b-725b-b13e-03a5c783bed9","contextId":"webhook owed","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.585235Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-218b-725b-b13e-03a5c783bed9', 3, 8, NULL, convert_to('{"record":{"key":["step","work",1,1],"at":1704067380.5876355,"value":"work before","began":1704067380.587514,"ran":0.003}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-218b-725b-b13e-03a5c783bed9', 5, 6, 1704067380.6336, convert_to('{"artifactUpdate":{"taskId":"01a2c419-218b-725b-b13e-03a5c783bed9","contextId":"webhook owed","artifact":{"artifactId":"result","name":"result","parts":[{"text":"work before"}]},"lastChunk":true}}
{"statusUpdate":{"taskId":"01a2c419-218b-725b-b13e-03a5c783bed9","contextId":"webhook owed","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2024-01-01T00:03:00.633600Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-21ca-7b93-b04b-6465df278279', 2, 3, 1704067380.648609, convert_to('{"task":{"id":"01a2c419-21ca-7b93-b04b-6465df278279","contextId":"webhook up to date","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.647012Z"},"history":[{"messageId":"01a2c419-21c5-723e-9f07-face23a27097","contextId":"webhook up to date","taskId":"01a2c419-21ca-7b93-b04b-6465df278279","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-21ca-7b93-b04b-6465df278279","contextId":"webhook up to date","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.648609Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-21ca-7b93-b04b-6465df278279', 3, 8, NULL, convert_to('{"record":{"key":["step","draft",1,1],"at":1704067380.651416,"value":"draft before","began":1704067380.651257,"ran":0.003}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2230-7ae6-883f-6394aa766a35', 3, 8, NULL, convert_to('{"record":{"key":["step","draft",1,1],"at":1704067380.778055,"value":"draft before","began":1704067380.777899,"ran":0.029}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26d3-7853-80e8-4d0190f1f167', 4, 8, NULL, convert_to('{"record":{"key":["step","two",1,1],"at":1704067381.9409926,"value":"two before","began":1704067381.9408944,"ran":0.005,"sent":{"result":1}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-21ca-7b93-b04b-6465df278279', 5, 11, 1704067380.660217, convert_to('{"record":{"key":["ask","Send it?",1,1],"at":1704067380.6602173,"value":"01a2c419-21d3-703b-b33c-e9948a3883a8","ran":0.012}}
{"statusUpdate":{"taskId":"01a2c419-21ca-7b93-b04b-6465df278279","contextId":"webhook up to date","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-21d3-703b-b33c-e9948a3883a8","contextId":"webhook up to date","taskId":"01a2c419-21ca-7b93-b04b-6465df278279","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:00.660217Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2230-7ae6-883f-6394aa766a35', 2, 3, 1704067380.74913, convert_to('{"task":{"id":"01a2c419-2230-7ae6-883f-6394aa766a35","contextId":"question","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.748866Z"},"history":[{"messageId":"01a2c419-21e4-77ee-8435-61a9dd70afc4","contextId":"question","taskId":"01a2c419-2230-7ae6-883f-6394aa766a35","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2230-7ae6-883f-6394aa766a35","contextId":"question","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.749130Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2299-7a4f-9a17-bdf380690981', 4, 11, 1704067380.858129, convert_to('{"record":{"key":["ask","Still there?",1,1],"at":1704067380.858129,"value":"01a2c419-2299-7d45-ad12-a15cb49a6c22","until":1704153780.858129,"ran":0.004}}
{"statusUpdate":{"taskId":"01a2c419-2299-7a4f-9a17-bdf380690981","contextId":"timed question, answered","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2299-7d45-ad12-a15cb49a6c22","contextId":"timed question, answered","taskId":"01a2c419-2299-7a4f-9a17-bdf380690981","role":"ROLE_AGENT","parts":[{"text":"Still there?"}]},"timestamp":"2024-01-01T00:03:00.858129Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22a8-7793-b096-b88d7809099f', 4, 11, 1704067380.875578, convert_to('{"record":{"key":["ask","Still there?",1,1],"at":1704067380.875578,"value":"01a2c419-22a8-7495-b157-cc2be5a38d85","until":1704153780.875578,"ran":0.007}}
{"statusUpdate":{"taskId":"01a2c419-22a8-7793-b096-b88d7809099f","contextId":"timed question, left","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-22a8-7495-b157-cc2be5a38d85","contextId":"timed question, left","taskId":"01a2c419-22a8-7793-b096-b88d7809099f","role":"ROLE_AGENT","parts":[{"text":"Still there?"}]},"timestamp":"2024-01-01T00:03:00.875578Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 10, 3, 1704067380.933377, convert_to('{"message":{"messageId":"01a2c419-22e0-776b-88cc-9bea0be44934","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_USER","parts":[{"text":"1"}]},"answers":"01a2c419-22da-7f28-bacd-8a805e38494c"}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.933377Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2337-7b2d-98d5-6079bcf659e4', 3, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",1,1],"at":1704067381.0162058,"until":1704153781.0162058,"ran":0.005}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-233e-723d-a384-d1c5a8fa2dff', 2, 3, 1704067381.019338, convert_to('{"task":{"id":"01a2c419-233e-723d-a384-d1c5a8fa2dff","contextId":"race, answered","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.018697Z"},"history":[{"messageId":"01a2c419-233c-70ca-9c35-ffdee57a954c","contextId":"race, answered","taskId":"01a2c419-233e-723d-a384-d1c5a8fa2dff","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"race"}}]}}
{"statusUpdate":{"taskId":"01a2c419-233e-723d-a384-d1c5a8fa2dff","contextId":"race, answered","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.019338Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-233e-723d-a384-d1c5a8fa2dff', 5, 11, 1704067381.029563, convert_to('{"record":{"key":["ask","Approve?",1,1],"at":1704067381.0295627,"value":"01a2c419-233f-75a8-aa72-b49cb33a1387","ran":0.011}}
{"statusUpdate":{"taskId":"01a2c419-233e-723d-a384-d1c5a8fa2dff","contextId":"race, answered","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-233f-75a8-aa72-b49cb33a1387","contextId":"race, answered","taskId":"01a2c419-233e-723d-a384-d1c5a8fa2dff","role":"ROLE_AGENT","parts":[{"text":"Approve?"}]},"timestamp":"2024-01-01T00:03:01.029563Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2350-7c4f-830e-3a9a9e992272', 2, 3, 1704067381.037554, convert_to('{"task":{"id":"01a2c419-2350-7c4f-830e-3a9a9e992272","contextId":"race, left","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.037329Z"},"history":[{"messageId":"01a2c419-234e-7a26-9ca5-10d464f007cf","contextId":"race, left","taskId":"01a2c419-2350-7c4f-830e-3a9a9e992272","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"race"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2350-7c4f-830e-3a9a9e992272","contextId":"race, left","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.037554Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 2, 3, 1704067381.059874, convert_to('{"task":{"id":"01a2c419-2367-7c3e-9790-9440c0d5efd1","contextId":"race won, at a question","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.059627Z"},"history":[{"messageId":"01a2c419-2361-7487-aefa-1f2d05ce5ea7","contextId":"race won, at a question","taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","role":"ROLE_USER","parts":[{"text":"ask"}],"metadata":{"skillId":"race"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","contextId":"race won, at a question","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.059874Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 3, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",1,1],"at":1704067381.0962126,"until":1704153781.0962126,"ran":0.002}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 5, 11, 1704067381.103275, convert_to('{"record":{"key":["ask","Approve?",1,1],"at":1704067381.103275,"value":"01a2c419-238a-7044-a01f-e497dbac3873","ran":0.009}}
{"statusUpdate":{"taskId":"01a2c419-2389-719f-9615-9bf94e13a5cd","contextId":"race won, in a sleep","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-238a-7044-a01f-e497dbac3873","contextId":"race won, in a sleep","taskId":"01a2c419-2389-719f-9615-9bf94e13a5cd","role":"ROLE_AGENT","parts":[{"text":"Approve?"}]},"timestamp":"2024-01-01T00:03:01.103275Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 4, 11, 1704067381.152026, convert_to('{"record":{"key":["authorize","Open the calendar",1,1],"at":1704067381.1520257,"value":"01a2c419-23bf-7218-b77f-0ed75ed4a987","ran":0.004}}
{"statusUpdate":{"taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","contextId":"second request","status":{"state":"TASK_STATE_AUTH_REQUIRED","message":{"messageId":"01a2c419-23bf-7218-b77f-0ed75ed4a987","contextId":"second request","taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","role":"ROLE_AGENT","parts":[{"text":"Open the calendar"}]},"timestamp":"2024-01-01T00:03:01.152026Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 3, 8, NULL, convert_to('{"record":{"key":["step","brief",1,1],"at":1704067381.2084415,"value":"brief before","began":1704067381.2082949,"ran":0.002}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2424-7cf5-8292-7838f3a45790', 3, 8, NULL, convert_to('{"record":{"key":["step","draft",1,1],"at":1704067381.2511282,"value":"draft before","began":1704067381.2509916,"ran":0.002}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 5, 8, NULL, convert_to('{"record":{"key":["delegate sent","child",1,1],"at":1704067381.256381,"value":{"task":{"id":"01a2c419-2424-7cf5-8292-7838f3a45790","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.249245Z"}}},"ran":0.05}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2230-7ae6-883f-6394aa766a35', 5, 11, 1704067380.785843, convert_to('{"record":{"key":["ask","Send it?",1,1],"at":1704067380.7858434,"value":"01a2c419-2251-73dd-8b2e-af0b667a40ad","ran":0.037}}
{"statusUpdate":{"taskId":"01a2c419-2230-7ae6-883f-6394aa766a35","contextId":"question","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2251-73dd-8b2e-af0b667a40ad","contextId":"question","taskId":"01a2c419-2230-7ae6-883f-6394aa766a35","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:00.785843Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2261-7372-b852-d62c23a209f8', 2, 3, 1704067380.798061, convert_to('{"task":{"id":"01a2c419-2261-7372-b852-d62c23a209f8","contextId":"typed question","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.797843Z"},"history":[{"messageId":"01a2c419-225c-78a8-9377-47d780f71da3","contextId":"typed question","taskId":"01a2c419-2261-7372-b852-d62c23a209f8","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"typed_question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2261-7372-b852-d62c23a209f8","contextId":"typed question","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.798061Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2261-7372-b852-d62c23a209f8', 4, 11, 1704067380.807668, convert_to('{"record":{"key":["ask","order",1,1],"at":1704067380.8076684,"value":"01a2c419-2266-715b-ba41-f6cf10812393","ran":0.01}}
{"statusUpdate":{"taskId":"01a2c419-2261-7372-b852-d62c23a209f8","contextId":"typed question","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2266-715b-ba41-f6cf10812393","contextId":"typed question","taskId":"01a2c419-2261-7372-b852-d62c23a209f8","role":"ROLE_AGENT","parts":[{"text":"Which order?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"properties":{"item":{"title":"Item","type":"string"},"count":{"default":1,"title":"Count","type":"integer"},"by":{"format":"date","title":"By","type":"string"}},"required":["item","by"],"title":"Order","type":"object"}}}},"timestamp":"2024-01-01T00:03:00.807668Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2273-78f0-85f7-6f796406492f', 2, 3, 1704067380.816658, convert_to('{"task":{"id":"01a2c419-2273-78f0-85f7-6f796406492f","contextId":"after a misfit","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.816421Z"},"history":[{"messageId":"01a2c419-226d-7898-a13c-b85ba5a8d9fe","contextId":"after a misfit","taskId":"01a2c419-2273-78f0-85f7-6f796406492f","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"typed_question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2273-78f0-85f7-6f796406492f","contextId":"after a misfit","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.816658Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2273-78f0-85f7-6f796406492f', 4, 11, 1704067380.821215, convert_to('{"record":{"key":["ask","order",1,1],"at":1704067380.8212152,"value":"01a2c419-2275-7c9a-8232-8d5ac4c6066c","ran":0.005}}
{"statusUpdate":{"taskId":"01a2c419-2273-78f0-85f7-6f796406492f","contextId":"after a misfit","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2275-7c9a-8232-8d5ac4c6066c","contextId":"after a misfit","taskId":"01a2c419-2273-78f0-85f7-6f796406492f","role":"ROLE_AGENT","parts":[{"text":"Which order?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"properties":{"item":{"title":"Item","type":"string"},"count":{"default":1,"title":"Count","type":"integer"},"by":{"format":"date","title":"By","type":"string"}},"required":["item","by"],"title":"Order","type":"object"}}}},"timestamp":"2024-01-01T00:03:00.821215Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2273-78f0-85f7-6f796406492f', 6, 3, 1704067380.828034, convert_to('{"message":{"messageId":"01a2c419-227b-7fe9-ba20-2e9c8ac2ac9a","contextId":"after a misfit","taskId":"01a2c419-2273-78f0-85f7-6f796406492f","role":"ROLE_USER","parts":[{"data":{"item":"tea"}}]},"answers":"01a2c419-2275-7c9a-8232-8d5ac4c6066c"}
{"statusUpdate":{"taskId":"01a2c419-2273-78f0-85f7-6f796406492f","contextId":"after a misfit","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.828034Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2273-78f0-85f7-6f796406492f', 8, 11, 1704067380.844148, convert_to('{"record":{"key":["ask","order",1,2],"at":1704067380.8441477,"value":"01a2c419-2289-7301-aa1e-8e3a4974a6b4","ran":0.014}}
{"statusUpdate":{"taskId":"01a2c419-2273-78f0-85f7-6f796406492f","contextId":"after a misfit","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2289-7301-aa1e-8e3a4974a6b4","contextId":"after a misfit","taskId":"01a2c419-2273-78f0-85f7-6f796406492f","role":"ROLE_AGENT","parts":[{"text":"That answer does not fit. by: Field required"},{"text":"Which order?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"properties":{"item":{"title":"Item","type":"string"},"count":{"default":1,"title":"Count","type":"integer"},"by":{"format":"date","title":"By","type":"string"}},"required":["item","by"],"title":"Order","type":"object"}}}},"timestamp":"2024-01-01T00:03:00.844148Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2299-7a4f-9a17-bdf380690981', 2, 3, 1704067380.854278, convert_to('{"task":{"id":"01a2c419-2299-7a4f-9a17-bdf380690981","contextId":"timed question, answered","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.854100Z"},"history":[{"messageId":"01a2c419-2298-7d0a-b3db-548782295a2a","contextId":"timed question, answered","taskId":"01a2c419-2299-7a4f-9a17-bdf380690981","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"timed_question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2299-7a4f-9a17-bdf380690981","contextId":"timed question, answered","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.854278Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22a8-7793-b096-b88d7809099f', 2, 3, 1704067380.868778, convert_to('{"task":{"id":"01a2c419-22a8-7793-b096-b88d7809099f","contextId":"timed question, left","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.868561Z"},"history":[{"messageId":"01a2c419-22a4-7f5c-bf15-3817db048c00","contextId":"timed question, left","taskId":"01a2c419-22a8-7793-b096-b88d7809099f","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"timed_question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-22a8-7793-b096-b88d7809099f","contextId":"timed question, left","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.868778Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 2, 3, 1704067380.887736, convert_to('{"task":{"id":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:00.887522Z"},"history":[{"messageId":"01a2c419-22b5-71cc-81ef-a99c16dfdcc6","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"interview"}}]}}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.887736Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 4, 11, 1704067380.896226, convert_to('{"record":{"key":["ask","Name?",1,1],"at":1704067380.8962257,"value":"01a2c419-22bb-7217-b4c3-e5213438eeb4","ran":0.009}}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-22bb-7217-b4c3-e5213438eeb4","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_AGENT","parts":[{"text":"Name?"}]},"timestamp":"2024-01-01T00:03:00.896226Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 6, 3, 1704067380.911508, convert_to('{"message":{"messageId":"01a2c419-22c8-73c4-88b9-15bb1c358385","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_USER","parts":[{"text":"Ada"}]},"answers":"01a2c419-22bb-7217-b4c3-e5213438eeb4"}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.911508Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 11, 8, NULL, convert_to('{"record":{"key":["step","note",1,1],"at":1704067380.9411118,"value":"note before","began":1704067380.940986,"ran":0.015}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 13, 11, 1704067380.953151, convert_to('{"record":{"key":["ask","Next number?",2,1],"at":1704067380.9531512,"value":"01a2c419-22f7-7cee-80e6-86d99fcf473e","ran":0.027}}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-22f7-7cee-80e6-86d99fcf473e","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_AGENT","parts":[{"text":"Next number?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"type":"integer"}}}},"timestamp":"2024-01-01T00:03:00.953151Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 15, 3, 1704067380.961812, convert_to('{"message":{"messageId":"01a2c419-2303-7b2c-943c-f48d1b7d478d","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_USER","parts":[{"text":"many"}]},"answers":"01a2c419-22f7-7cee-80e6-86d99fcf473e"}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.961812Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 17, 11, 1704067380.97614, convert_to('{"record":{"key":["ask","Next number?",2,2],"at":1704067380.9761398,"value":"01a2c419-230e-718c-a68a-056c2bcda213","ran":0.033}}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-230e-718c-a68a-056c2bcda213","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_AGENT","parts":[{"text":"That answer does not fit. Expected `int`, got `str`"},{"text":"Next number?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"type":"integer"}}}},"timestamp":"2024-01-01T00:03:00.976140Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 19, 3, 1704067380.983879, convert_to('{"message":{"messageId":"01a2c419-2317-75b2-bf60-3af9ae6701ee","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_USER","parts":[{"text":"2"}]},"answers":"01a2c419-230e-718c-a68a-056c2bcda213"}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:00.983879Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-233e-723d-a384-d1c5a8fa2dff', 3, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",1,1],"at":1704067381.0239725,"until":1704153781.0239725,"ran":0.005}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 3, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",1,1],"at":1704067381.0619857,"until":1704153781.0619857,"ran":0.002}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 5, 11, 1704067381.067605, convert_to('{"record":{"key":["ask","Approve?",1,1],"at":1704067381.0676045,"value":"01a2c419-2367-7e65-926d-a6c931dcebce","ran":0.008}}
{"statusUpdate":{"taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","contextId":"race won, at a question","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2367-7e65-926d-a6c931dcebce","contextId":"race won, at a question","taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","role":"ROLE_AGENT","parts":[{"text":"Approve?"}]},"timestamp":"2024-01-01T00:03:01.067605Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 7, 3, 1704067381.075523, convert_to('{"message":{"messageId":"01a2c419-2371-7649-926b-5dd753869654","contextId":"race won, at a question","taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","role":"ROLE_USER","parts":[{"text":"approved"}]},"answers":"01a2c419-2367-7e65-926d-a6c931dcebce"}
{"statusUpdate":{"taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","contextId":"race won, at a question","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.075523Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 8, 8, NULL, convert_to('{"record":{"key":["step","pay",1,1],"at":1704067381.0822024,"value":"pay before","began":1704067381.0821028,"ran":0.009}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 10, 11, 1704067381.090791, convert_to('{"record":{"key":["ask","Receipt?",1,1],"at":1704067381.0907912,"value":"01a2c419-2382-71dc-813e-28a7dc179384","ran":0.017}}
{"statusUpdate":{"taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","contextId":"race won, at a question","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2382-71dc-813e-28a7dc179384","contextId":"race won, at a question","taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","role":"ROLE_AGENT","parts":[{"text":"Receipt?"}]},"timestamp":"2024-01-01T00:03:01.090791Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 7, 3, 1704067381.111594, convert_to('{"message":{"messageId":"01a2c419-2395-7d68-94ab-eb0542172af6","contextId":"race won, in a sleep","taskId":"01a2c419-2389-719f-9615-9bf94e13a5cd","role":"ROLE_USER","parts":[{"text":"approved"}]},"answers":"01a2c419-238a-7044-a01f-e497dbac3873"}
{"statusUpdate":{"taskId":"01a2c419-2389-719f-9615-9bf94e13a5cd","contextId":"race won, in a sleep","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.111594Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23a5-7b6a-913c-4c5efb773f39', 2, 3, 1704067381.122897, convert_to('{"task":{"id":"01a2c419-23a5-7b6a-913c-4c5efb773f39","contextId":"first request","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.122247Z"},"history":[{"messageId":"01a2c419-23a3-7ada-8684-f5e2b1a717e1","contextId":"first request","taskId":"01a2c419-23a5-7b6a-913c-4c5efb773f39","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"one_request"}}]}}
{"statusUpdate":{"taskId":"01a2c419-23a5-7b6a-913c-4c5efb773f39","contextId":"first request","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.122897Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 8, 8, NULL, convert_to('{"record":{"key":["step","pay",1,1],"at":1704067381.1226563,"value":"pay before","began":1704067381.1225672,"ran":0.01}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23a5-7b6a-913c-4c5efb773f39', 3, 8, NULL, convert_to('{"record":{"key":["step","plan",1,1],"at":1704067381.1280928,"value":"plan before","began":1704067381.127979,"ran":0.006}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 9, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",2,1],"at":1704067381.132079,"until":1704326581.132079,"ran":0.019}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23a5-7b6a-913c-4c5efb773f39', 5, 11, 1704067381.137505, convert_to('{"record":{"key":["authorize","Open the calendar",1,1],"at":1704067381.1375046,"value":"01a2c419-23b1-7d1e-9f16-bafb457b1a19","ran":0.015}}
{"statusUpdate":{"taskId":"01a2c419-23a5-7b6a-913c-4c5efb773f39","contextId":"first request","status":{"state":"TASK_STATE_AUTH_REQUIRED","message":{"messageId":"01a2c419-23b1-7d1e-9f16-bafb457b1a19","contextId":"first request","taskId":"01a2c419-23a5-7b6a-913c-4c5efb773f39","role":"ROLE_AGENT","parts":[{"text":"Open the calendar"}]},"timestamp":"2024-01-01T00:03:01.137505Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 8, 11, 1704067380.922814, convert_to('{"record":{"key":["ask","Next number?",1,1],"at":1704067380.9228144,"value":"01a2c419-22da-7f28-bacd-8a805e38494c","ran":0.014}}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-22da-7f28-bacd-8a805e38494c","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_AGENT","parts":[{"text":"Next number?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"type":"integer"}}}},"timestamp":"2024-01-01T00:03:00.922814Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 20, 8, NULL, convert_to('{"record":{"key":["step","note",2,1],"at":1704067380.9947174,"value":"note before","began":1704067380.994623,"ran":0.034}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 22, 11, 1704067381.005372, convert_to('{"record":{"key":["ask","Next number?",3,1],"at":1704067381.005372,"value":"01a2c419-232d-7b87-8c81-650bae978d8d","ran":0.045}}
{"statusUpdate":{"taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","contextId":"after answers","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-232d-7b87-8c81-650bae978d8d","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_AGENT","parts":[{"text":"Next number?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"type":"integer"}}}},"timestamp":"2024-01-01T00:03:01.005372Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2337-7b2d-98d5-6079bcf659e4', 2, 3, 1704067381.01174, convert_to('{"task":{"id":"01a2c419-2337-7b2d-98d5-6079bcf659e4","contextId":"sleep","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.011502Z"},"history":[{"messageId":"01a2c419-2333-765c-b281-50dbf7f5415c","contextId":"sleep","taskId":"01a2c419-2337-7b2d-98d5-6079bcf659e4","role":"ROLE_USER","parts":[{"text":"0"}],"metadata":{"skillId":"sleeper"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2337-7b2d-98d5-6079bcf659e4","contextId":"sleep","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.011740Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2350-7c4f-830e-3a9a9e992272', 3, 8, NULL, convert_to('{"record":{"key":["sleep","sleep",1,1],"at":1704067381.0391665,"until":1704153781.0391665,"ran":0.002}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2350-7c4f-830e-3a9a9e992272', 5, 11, 1704067381.048586, convert_to('{"record":{"key":["ask","Approve?",1,1],"at":1704067381.0485861,"value":"01a2c419-2351-7800-8d57-ba6644198d31","ran":0.011}}
{"statusUpdate":{"taskId":"01a2c419-2350-7c4f-830e-3a9a9e992272","contextId":"race, left","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2351-7800-8d57-ba6644198d31","contextId":"race, left","taskId":"01a2c419-2350-7c4f-830e-3a9a9e992272","role":"ROLE_AGENT","parts":[{"text":"Approve?"}]},"timestamp":"2024-01-01T00:03:01.048586Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 2, 3, 1704067381.094641, convert_to('{"task":{"id":"01a2c419-2389-719f-9615-9bf94e13a5cd","contextId":"race won, in a sleep","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.094474Z"},"history":[{"messageId":"01a2c419-2388-7951-ae40-8d0310399780","contextId":"race won, in a sleep","taskId":"01a2c419-2389-719f-9615-9bf94e13a5cd","role":"ROLE_USER","parts":[{"text":"sleep"}],"metadata":{"skillId":"race"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2389-719f-9615-9bf94e13a5cd","contextId":"race won, in a sleep","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.094641Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 4, 8, NULL, convert_to('{"record":{"key":["delegate begun","child",1,1],"at":1704067381.2236478,"value":{},"ran":0.017}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2424-7cf5-8292-7838f3a45790', 2, 3, 1704067381.249467, convert_to('{"task":{"id":"01a2c419-2424-7cf5-8292-7838f3a45790","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.249245Z"},"history":[{"messageId":"a082bd37-f2d2-5462-969b-8f1e334240fc","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","taskId":"01a2c419-2424-7cf5-8292-7838f3a45790","role":"ROLE_USER","parts":[{"text":"child question"}],"metadata":{"urn:depute:delegation:v1":{"depth":1},"skillId":"question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2424-7cf5-8292-7838f3a45790","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.249467Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 6, 8, NULL, convert_to('{"record":{"key":["delegate round","child",1,1],"at":1704067381.2776365,"value":{"task":{"id":"01a2c419-2424-7cf5-8292-7838f3a45790","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-242c-7b25-be1c-c70afbd55f30","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","taskId":"01a2c419-2424-7cf5-8292-7838f3a45790","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:01.260728Z"}}},"ran":0.058}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 7, 8, NULL, convert_to('{"note":[["delegate","child",1,1],{"status":"TASK_STATE_INPUT_REQUIRED 2024-01-01 00:03:01.260728+00:00 01a2c419-242c-7b25-be1c-c70afbd55f30","changed_at":1704067381.2775848,"position":"5","has_webhook":false}]}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 9, 11, 1704067381.291041, convert_to('{"record":{"key":["delegate question","child",1,2],"at":1704067381.2910414,"value":"01a2c419-2443-7e32-b7d0-afd226b666d1","until":1704067386.2871113,"ran":0.065}}
{"statusUpdate":{"taskId":"01a2c419-23f9-71be-ae5d-05b73eba0d35","contextId":"child asking","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2443-7e32-b7d0-afd226b666d1","contextId":"child asking","taskId":"01a2c419-23f9-71be-ae5d-05b73eba0d35","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:01.291041Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 4, 7, 1704067381.299892, convert_to('{"task":{"id":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.299614Z"},"history":[{"messageId":"01a2c419-2450-76c4-a275-aad5a6d2b33a","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"branches"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.299813Z"}}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2457-75e1-b1a1-ced3979a85b4","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"starting"}]},"timestamp":"2024-01-01T00:03:01.299892Z"}}}
{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"name:log","name":"log","parts":[{"text":"log begun, "}]}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25ca-7e3e-a599-f3cdc0c268c5', 2, 3, 1704067381.671452, convert_to('{"task":{"id":"01a2c419-25ca-7e3e-a599-f3cdc0c268c5","contextId":"typed input","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.671018Z"},"history":[{"messageId":"01a2c419-25c7-7180-ba36-a68fb83ee067","contextId":"typed input","taskId":"01a2c419-25ca-7e3e-a599-f3cdc0c268c5","role":"ROLE_USER","parts":[{"data":{"item":"tea","by":"2024-03-01"}}],"metadata":{"skillId":"typed_input"}}]}}
{"statusUpdate":{"taskId":"01a2c419-25ca-7e3e-a599-f3cdc0c268c5","contextId":"typed input","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.671452Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 2, 3, 1704067381.147766, convert_to('{"task":{"id":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","contextId":"second request","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.147575Z"},"history":[{"messageId":"01a2c419-23b9-7185-ad29-67dc1e0e28d0","contextId":"second request","taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"two_requests"}}]}}
{"statusUpdate":{"taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","contextId":"second request","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.147766Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 6, 10, 1704067381.159474, convert_to('{"note":[["decision","Open the calendar",1,1],true],"nudge":true}
{"statusUpdate":{"taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","contextId":"second request","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.159474Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 7, 8, NULL, convert_to('{"record":{"key":["step","log in",1,1],"at":1704067381.1795065,"value":"log in before with [c0871d745fa40fbc76c2d7725a7365d8.0]","began":1704067381.1794398,"ran":0.005}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 9, 11, 1704067381.190548, convert_to('{"record":{"key":["authorize","mail",1,1],"at":1704067381.1905484,"value":"01a2c419-23e6-7df9-8ae3-fbb462ea2b35","ran":0.016}}
{"statusUpdate":{"taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","contextId":"second request","status":{"state":"TASK_STATE_AUTH_REQUIRED","message":{"messageId":"01a2c419-23e6-7df9-8ae3-fbb462ea2b35","contextId":"second request","taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","role":"ROLE_AGENT","parts":[{"text":"Open the mail"}]},"timestamp":"2024-01-01T00:03:01.190548Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 2, 3, 1704067381.206689, convert_to('{"task":{"id":"01a2c419-23f9-71be-ae5d-05b73eba0d35","contextId":"child asking","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.206481Z"},"history":[{"messageId":"01a2c419-23f6-7ede-96a3-0d0a9f3cda10","contextId":"child asking","taskId":"01a2c419-23f9-71be-ae5d-05b73eba0d35","role":"ROLE_USER","parts":[{"text":"question"}],"metadata":{"skillId":"parent"}}]}}
{"statusUpdate":{"taskId":"01a2c419-23f9-71be-ae5d-05b73eba0d35","contextId":"child asking","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.206689Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 6, 2, 1704067381.300246, convert_to('{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2457-7c67-bb48-2f5a96a07f27","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"starting left"}]},"timestamp":"2024-01-01T00:03:01.300071Z"}}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2457-7390-a8ec-5a30ae15c126","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"starting right"}]},"timestamp":"2024-01-01T00:03:01.300246Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 20, 6, 1704067381.307997, convert_to('{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"artifact:1","parts":[{"text":"joined"}]},"lastChunk":true}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-245f-7385-b4b3-c047e214fe4e","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"asking"}]},"timestamp":"2024-01-01T00:03:01.307997Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2469-7fe2-b43d-160edabb8146', 2, 3, 1704067381.318102, convert_to('{"task":{"id":"01a2c419-2469-7fe2-b43d-160edabb8146","contextId":"gather","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.317918Z"},"history":[{"messageId":"01a2c419-2467-721c-b989-5e913a223bf6","contextId":"gather","taskId":"01a2c419-2469-7fe2-b43d-160edabb8146","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"prices"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2469-7fe2-b43d-160edabb8146","contextId":"gather","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.318102Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25db-7729-a465-454d8ba67a83', 4, 8, NULL, convert_to('{"record":{"key":["look-up","earlier remember",1,1],"at":1704067381.70036,"began":1704067381.6982524,"ran":0.012}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25f1-77a0-9a73-4609b401fbde', 2, 3, 1704067381.710304, convert_to('{"task":{"id":"01a2c419-25f1-77a0-9a73-4609b401fbde","contextId":"chat","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.710130Z"},"history":[{"messageId":"01a2c419-25f0-78fb-a515-278ca85bb863","contextId":"chat","taskId":"01a2c419-25f1-77a0-9a73-4609b401fbde","role":"ROLE_USER","parts":[{"text":"second turn"}],"metadata":{"skillId":"chat"}}]}}
{"statusUpdate":{"taskId":"01a2c419-25f1-77a0-9a73-4609b401fbde","contextId":"chat","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.710304Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-261f-7b88-a285-4758ae7b1719', 3, 8, NULL, convert_to('{"record":{"key":["step","draft",1,1],"at":1704067381.759906,"value":"draft before","began":1704067381.7597818,"ran":0.004}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-261f-7b88-a285-4758ae7b1719', 5, 11, 1704067381.769705, convert_to('{"record":{"key":["ask","Send it?",1,1],"at":1704067381.7697053,"value":"01a2c419-2625-75fc-9fc6-c5756623681b","ran":0.014}}
{"statusUpdate":{"taskId":"01a2c419-261f-7b88-a285-4758ae7b1719","contextId":"answered","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2625-75fc-9fc6-c5756623681b","contextId":"answered","taskId":"01a2c419-261f-7b88-a285-4758ae7b1719","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:01.769705Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2637-7acc-9596-59ab0bb8d7c6', 2, 3, 1704067381.783131, convert_to('{"task":{"id":"01a2c419-2637-7acc-9596-59ab0bb8d7c6","contextId":"cleanup owed","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.779906Z"},"history":[{"messageId":"01a2c419-2634-7982-a37d-5405d6c9f853","contextId":"cleanup owed","taskId":"01a2c419-2637-7acc-9596-59ab0bb8d7c6","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"booking"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2637-7acc-9596-59ab0bb8d7c6","contextId":"cleanup owed","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.783131Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 3, 8, NULL, convert_to('{"record":{"key":["step","reserve",1,1],"at":1704067381.8118746,"value":"reserve before","began":1704067381.8117576,"ran":0.004}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 5, 11, 1704067381.819523, convert_to('{"record":{"key":["ask","Which card?",1,1],"at":1704067381.8195233,"value":"01a2c419-265b-7d86-90a4-f625289378b8","ran":0.012}}
{"statusUpdate":{"taskId":"01a2c419-2653-7d90-8a4f-996c19123ac2","contextId":"cleanup half done","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-265b-7d86-90a4-f625289378b8","contextId":"cleanup half done","taskId":"01a2c419-2653-7d90-8a4f-996c19123ac2","role":"ROLE_AGENT","parts":[{"text":"Which card?"}]},"timestamp":"2024-01-01T00:03:01.819523Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-268f-727f-9188-1f8cd4c78052', 3, 8, NULL, convert_to('{"record":{"key":["step","reserve",1,1],"at":1704067381.8714697,"value":"reserve before","began":1704067381.871349,"ran":0.004}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2424-7cf5-8292-7838f3a45790', 5, 11, 1704067381.260728, convert_to('{"record":{"key":["ask","Send it?",1,1],"at":1704067381.2607284,"value":"01a2c419-242c-7b25-be1c-c70afbd55f30","ran":0.011}}
{"statusUpdate":{"taskId":"01a2c419-2424-7cf5-8292-7838f3a45790","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-242c-7b25-be1c-c70afbd55f30","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","taskId":"01a2c419-2424-7cf5-8292-7838f3a45790","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:01.260728Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 3, 8, NULL, convert_to('{"record":{"key":["step","pack",1,1],"at":1704067381.5479934,"value":{"label":"pack before","sent":"2024-02-29"},"began":1704067381.5478568,"ran":0.006}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25ca-7e3e-a599-f3cdc0c268c5', 4, 11, 1704067381.675657, convert_to('{"record":{"key":["ask","Confirm?",1,1],"at":1704067381.675657,"value":"01a2c419-25ca-73ec-ad4d-e87defa3515b","ran":0.004}}
{"statusUpdate":{"taskId":"01a2c419-25ca-7e3e-a599-f3cdc0c268c5","contextId":"typed input","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-25ca-73ec-ad4d-e87defa3515b","contextId":"typed input","taskId":"01a2c419-25ca-7e3e-a599-f3cdc0c268c5","role":"ROLE_AGENT","parts":[{"text":"Confirm?"}]},"timestamp":"2024-01-01T00:03:01.675657Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25db-7729-a465-454d8ba67a83', 3, 8, NULL, convert_to('{"record":{"key":["look-up","conversation",1,1],"at":1704067381.6964426,"value":[],"began":1704067381.691786,"ran":0.008}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25db-7729-a465-454d8ba67a83', 5, 8, NULL, convert_to('{"record":{"key":["step","remember",1,1],"at":1704067381.702024,"value":{"label":"first turn before","sent":"2024-02-29"},"began":1704067381.701921,"ran":0.014}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25db-7729-a465-454d8ba67a83', 7, 6, 1704067381.703635, convert_to('{"artifactUpdate":{"taskId":"01a2c419-25db-7729-a465-454d8ba67a83","contextId":"chat","artifact":{"artifactId":"result","name":"result","parts":[{"text":"hello"}]},"lastChunk":true}}
{"statusUpdate":{"taskId":"01a2c419-25db-7729-a465-454d8ba67a83","contextId":"chat","status":{"state":"TASK_STATE_COMPLETED","timestamp":"2024-01-01T00:03:01.703635Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25f1-77a0-9a73-4609b401fbde', 4, 8, NULL, convert_to('{"record":{"key":["look-up","earlier remember",1,1],"at":1704067381.7337496,"value":{"label":"first turn before","sent":"2024-02-29"},"began":1704067381.7275474,"ran":0.024}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2637-7acc-9596-59ab0bb8d7c6', 5, 11, 1704067381.795369, convert_to('{"record":{"key":["ask","Which card?",1,1],"at":1704067381.7953694,"value":"01a2c419-2643-7b6a-93c8-cca2cb080c09","ran":0.015}}
{"statusUpdate":{"taskId":"01a2c419-2637-7acc-9596-59ab0bb8d7c6","contextId":"cleanup owed","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2643-7b6a-93c8-cca2cb080c09","contextId":"cleanup owed","taskId":"01a2c419-2637-7acc-9596-59ab0bb8d7c6","role":"ROLE_AGENT","parts":[{"text":"Which card?"}]},"timestamp":"2024-01-01T00:03:01.795369Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 2, 3, 1704067381.80776, convert_to('{"task":{"id":"01a2c419-2653-7d90-8a4f-996c19123ac2","contextId":"cleanup half done","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.807511Z"},"history":[{"messageId":"01a2c419-264b-7ab8-9bbc-93baaee16751","contextId":"cleanup half done","taskId":"01a2c419-2653-7d90-8a4f-996c19123ac2","role":"ROLE_USER","parts":[{"text":"slowly"}],"metadata":{"skillId":"booking"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2653-7d90-8a4f-996c19123ac2","contextId":"cleanup half done","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.807760Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 3, 8, NULL, convert_to('{"record":{"key":["step","brief",1,1],"at":1704067381.8493848,"value":"brief before","began":1704067381.8492334,"ran":0.004}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 7, 8, NULL, convert_to('{"record":{"key":["step","release",1,1],"at":1704067381.8508427,"value":"release before","began":1704067381.8507633,"ran":0.019}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 4, 8, NULL, convert_to('{"record":{"key":["delegate begun","child",1,1],"at":1704067381.8556633,"value":{},"ran":0.011}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 8, 8, NULL, convert_to('{"record":{"key":["step","refund#1/key",1,1],"at":1704067381.8571968,"value":"refund of reserve before has the key 083920a3-d1c3-5370-8987-9f262357cb02","began":1704067381.856857,"ran":0.025}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-268f-727f-9188-1f8cd4c78052', 2, 3, 1704067381.868288, convert_to('{"task":{"id":"01a2c419-268f-727f-9188-1f8cd4c78052","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.867788Z"},"history":[{"messageId":"28e453d7-bfd7-596d-86f2-3138041ec5d3","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","taskId":"01a2c419-268f-727f-9188-1f8cd4c78052","role":"ROLE_USER","parts":[{"text":"child charge"}],"metadata":{"urn:depute:delegation:v1":{"depth":1},"skillId":"charge"}}]}}
{"statusUpdate":{"taskId":"01a2c419-268f-727f-9188-1f8cd4c78052","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.868288Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26b2-747a-8bc3-181fed44963e', 2, 3, 1704067381.904151, convert_to('{"task":{"id":"01a2c419-26b2-747a-8bc3-181fed44963e","contextId":"killed in a step","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.903354Z"},"history":[{"messageId":"01a2c419-26a7-73ce-9a0f-ea2b96d5b1e7","contextId":"killed in a step","taskId":"01a2c419-26b2-747a-8bc3-181fed44963e","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"charge"}}]}}
{"statusUpdate":{"taskId":"01a2c419-26b2-747a-8bc3-181fed44963e","contextId":"killed in a step","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.904151Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 6, 2, 1704067381.904934, convert_to('{"statusUpdate":{"taskId":"01a2c419-2678-729f-892b-b6a74f044a31","contextId":"child working","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-26b4-7126-9d91-aab3865d6cbb","contextId":"child working","taskId":"01a2c419-2678-729f-892b-b6a74f044a31","role":"ROLE_AGENT","parts":[{"text":"charge has the key c07e89ba-743d-5d59-9c6a-9b4f9b3d90db"}]},"timestamp":"2024-01-01T00:03:01.904934Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26b2-747a-8bc3-181fed44963e', 3, 8, NULL, convert_to('{"record":{"key":["step","reserve",1,1],"at":1704067381.907954,"value":"reserve before","began":1704067381.9078436,"ran":0.004}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26c3-7311-aabd-8d18efde2868', 2, 3, 1704067381.920552, convert_to('{"task":{"id":"01a2c419-26c3-7311-aabd-8d18efde2868","contextId":"killed in a nested step","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.920044Z"},"history":[{"messageId":"01a2c419-26b8-718d-8918-02dd52d05edc","contextId":"killed in a nested step","taskId":"01a2c419-26c3-7311-aabd-8d18efde2868","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"nested"}}]}}
{"statusUpdate":{"taskId":"01a2c419-26c3-7311-aabd-8d18efde2868","contextId":"killed in a nested step","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.920552Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 12, 14, 1704067381.30395, convert_to('{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-245b-74c0-9883-c8925127df60","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"making left"}]},"timestamp":"2024-01-01T00:03:01.303705Z"}}}
{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"name:left step","name":"left step","parts":[{"text":"left from its step"}]},"lastChunk":true}}
{"record":{"key":["step","left",1,1],"at":1704067381.3038409,"value":"left before","began":1704067381.3036351,"ran":0.004,"sent":{"name:log":1,"progress:":3},"made":["name:left step"]}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-245b-799a-95c2-f0e91d59fca3","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"making right"}]},"timestamp":"2024-01-01T00:03:01.303950Z"}}}
{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"name:right step","name":"right step","parts":[{"text":"right from its step"}]},"lastChunk":true}}
{"record":{"key":["step","a step whose name goes on for more than the sixty characters of a label",1,1],"at":1704067381.304016,"value":"right before","began":1704067381.303914,"ran":0.004,"made":["name:right step"]}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 18, 6, 1704067381.305783, convert_to('{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"artifact:left:1:1","parts":[{"text":"left before"}]},"lastChunk":true}}
{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"name:left","name":"left","parts":[{"text":"left by name"}]},"lastChunk":true}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-245d-7c48-8659-c2609150aada","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"finished left"}]},"timestamp":"2024-01-01T00:03:01.305691Z"}}}
{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"artifact:a step whose name goes on for more than the sixty characters:1:1","parts":[{"text":"right before"}]},"lastChunk":true}}
{"artifactUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","artifact":{"artifactId":"name:right","name":"right","parts":[{"text":"right by name"}]},"lastChunk":true}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-245d-772e-aae3-035370936215","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"finished right"}]},"timestamp":"2024-01-01T00:03:01.305783Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 22, 11, 1704067381.311424, convert_to('{"record":{"key":["ask","Publish?",1,1],"at":1704067381.3114243,"value":"01a2c419-245f-7649-a2d9-a272cde48db0","ran":0.012,"sent":{"progress:left:1:":1,"artifact:a step whose name goes on for more than the sixty characters:1:1":1,"artifact:1":1,"artifact:left:1:1":1,"name:left":1,"progress:a step whose name goes on for more than the sixty characters:1:":1,"name:right":1,"progress:":4}}}
{"statusUpdate":{"taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","contextId":"branches","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-245f-7649-a2d9-a272cde48db0","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"Publish?"}]},"timestamp":"2024-01-01T00:03:01.311424Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2469-7fe2-b43d-160edabb8146', 3, 8, NULL, convert_to('{"record":{"key":["step","price",3,1],"at":1704067381.3235178,"value":"lime before","began":1704067381.3233874,"ran":0.006}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2469-7fe2-b43d-160edabb8146', 4, 8, NULL, convert_to('{"record":{"key":["step","price",2,1],"at":1704067381.4244661,"value":"kiwi before","began":1704067381.3233237,"ran":0.106}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2469-7fe2-b43d-160edabb8146', 5, 8, NULL, convert_to('{"record":{"key":["step","price",1,1],"at":1704067381.5255225,"value":"fig before","began":1704067381.3232455,"ran":0.208}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2469-7fe2-b43d-160edabb8146', 7, 11, 1704067381.531495, convert_to('{"record":{"key":["ask","Buy?",1,1],"at":1704067381.5314949,"value":"01a2c419-253b-762b-b60f-b1e4b9cbc2e1","ran":0.214}}
{"statusUpdate":{"taskId":"01a2c419-2469-7fe2-b43d-160edabb8146","contextId":"gather","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-253b-762b-b60f-b1e4b9cbc2e1","contextId":"gather","taskId":"01a2c419-2469-7fe2-b43d-160edabb8146","role":"ROLE_AGENT","parts":[{"text":"Buy?"}]},"timestamp":"2024-01-01T00:03:01.531495Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 2, 3, 1704067381.541684, convert_to('{"task":{"id":"01a2c419-2548-724c-836a-c1d83572fd00","contextId":"values","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.541502Z"},"history":[{"messageId":"01a2c419-2544-7fcc-8242-eca92097dd38","contextId":"values","taskId":"01a2c419-2548-724c-836a-c1d83572fd00","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"values"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2548-724c-836a-c1d83572fd00","contextId":"values","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.541684Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 4, 8, NULL, convert_to('{"record":{"key":["step","bill",1,1],"at":1704067381.5514379,"value":{"invoiceLabel":"bill before","total":"12.50","parcels":[{"label":"pack before","sent":"2024-02-29"}]},"began":1704067381.551207,"ran":0.01}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 5, 8, NULL, convert_to('{"record":{"key":["step","as parcel",1,1],"at":1704067381.5566554,"value":{"label":"before","sent":"2024-03-01"},"began":1704067381.5556335,"ran":0.015}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 6, 8, NULL, convert_to('{"record":{"key":["step","as order",1,1],"at":1704067381.5677142,"value":{"item":"before","count":1,"by":"2024-03-02"},"began":1704067381.560979,"ran":0.026}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 7, 8, NULL, convert_to('{"record":{"key":["step","decline",1,1],"at":1704067381.647993,"error":["ValueError","decline before"],"began":1704067381.5695522,"tries":2,"failed":[[1704067381.5695522,1704067381.5696628,"ValueError",1704067381.6477764]],"ran":0.106}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 9, 11, 1704067381.659104, convert_to('{"record":{"key":["ask","Go on?",1,1],"at":1704067381.659104,"value":"01a2c419-25ba-717a-bee5-bd0706a1a855","ran":0.118}}
{"statusUpdate":{"taskId":"01a2c419-2548-724c-836a-c1d83572fd00","contextId":"values","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-25ba-717a-bee5-bd0706a1a855","contextId":"values","taskId":"01a2c419-2548-724c-836a-c1d83572fd00","role":"ROLE_AGENT","parts":[{"text":"Go on?"}]},"timestamp":"2024-01-01T00:03:01.659104Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 5, 8, NULL, convert_to('{"record":{"key":["delegate sent","child",1,1],"at":1704067381.8725426,"value":{"task":{"id":"01a2c419-268f-727f-9188-1f8cd4c78052","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.867788Z"}}},"ran":0.028}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25db-7729-a465-454d8ba67a83', 2, 3, 1704067381.688308, convert_to('{"task":{"id":"01a2c419-25db-7729-a465-454d8ba67a83","contextId":"chat","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.688084Z"},"history":[{"messageId":"01a2c419-25d5-77ce-91fc-cfcfae92b5d5","contextId":"chat","taskId":"01a2c419-25db-7729-a465-454d8ba67a83","role":"ROLE_USER","parts":[{"text":"first turn"}],"metadata":{"skillId":"chat"}}]}}
{"statusUpdate":{"taskId":"01a2c419-25db-7729-a465-454d8ba67a83","contextId":"chat","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.688308Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25f1-77a0-9a73-4609b401fbde', 3, 8, NULL, convert_to('{"record":{"key":["look-up","conversation",1,1],"at":1704067381.7215629,"value":[{"messageId":"01a2c419-25d5-77ce-91fc-cfcfae92b5d5","contextId":"chat","taskId":"01a2c419-25db-7729-a465-454d8ba67a83","role":"ROLE_USER","parts":[{"text":"first turn"}],"metadata":{"skillId":"chat"}},{"messageId":"01a2c419-25db-7729-a465-454d8ba67a83:result","contextId":"chat","taskId":"01a2c419-25db-7729-a465-454d8ba67a83","role":"ROLE_AGENT","parts":[{"text":"hello"}]}],"began":1704067381.7165422,"ran":0.011}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25f1-77a0-9a73-4609b401fbde', 5, 8, NULL, convert_to('{"record":{"key":["step","remember",1,1],"at":1704067381.7356439,"value":{"label":"second turn before","sent":"2024-02-29"},"began":1704067381.735536,"ran":0.025}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-25f1-77a0-9a73-4609b401fbde', 7, 11, 1704067381.74873, convert_to('{"record":{"key":["ask","More?",1,1],"at":1704067381.7487304,"value":"01a2c419-2610-7609-a177-10ecfea20180","ran":0.039}}
{"statusUpdate":{"taskId":"01a2c419-25f1-77a0-9a73-4609b401fbde","contextId":"chat","status":{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2610-7609-a177-10ecfea20180","contextId":"chat","taskId":"01a2c419-25f1-77a0-9a73-4609b401fbde","role":"ROLE_AGENT","parts":[{"text":"More?"}]},"timestamp":"2024-01-01T00:03:01.748730Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-261f-7b88-a285-4758ae7b1719', 2, 3, 1704067381.75636, convert_to('{"task":{"id":"01a2c419-261f-7b88-a285-4758ae7b1719","contextId":"answered","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.756121Z"},"history":[{"messageId":"01a2c419-261a-76dc-8399-ad0d03884d12","contextId":"answered","taskId":"01a2c419-261f-7b88-a285-4758ae7b1719","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"question"}}]}}
{"statusUpdate":{"taskId":"01a2c419-261f-7b88-a285-4758ae7b1719","contextId":"answered","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.756360Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2637-7acc-9596-59ab0bb8d7c6', 3, 8, NULL, convert_to('{"record":{"key":["step","reserve",1,1],"at":1704067381.7885432,"value":"reserve before","began":1704067381.7884245,"ran":0.009}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 6, 2, 1704067381.831685, convert_to('{"statusUpdate":{"taskId":"01a2c419-2653-7d90-8a4f-996c19123ac2","contextId":"cleanup half done","status":{"state":"TASK_STATE_CANCELED","timestamp":"2024-01-01T00:03:01.831685Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 2, 3, 1704067381.845096, convert_to('{"task":{"id":"01a2c419-2678-729f-892b-b6a74f044a31","contextId":"child working","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.844877Z"},"history":[{"messageId":"01a2c419-2670-7b54-a510-149aa43ac8ed","contextId":"child working","taskId":"01a2c419-2678-729f-892b-b6a74f044a31","role":"ROLE_USER","parts":[{"text":"charge"}],"metadata":{"skillId":"parent"}}]}}
{"statusUpdate":{"taskId":"01a2c419-2678-729f-892b-b6a74f044a31","contextId":"child working","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.845096Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26e4-7151-b8da-d25d33f97502', 4, 4, NULL, convert_to('{"artifactUpdate":{"taskId":"01a2c419-26e4-7151-b8da-d25d33f97502","contextId":"killed in a step''s stream","artifact":{"artifactId":"artifact:a step whose name goes on for more than the sixty characters:1:1","parts":[{"text":"None begun before, "}]}}}
{"artifactUpdate":{"taskId":"01a2c419-26e4-7151-b8da-d25d33f97502","contextId":"killed in a step''s stream","artifact":{"artifactId":"name:named","name":"named","parts":[{"text":"named begun before, "}]}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2637-7acc-9596-59ab0bb8d7c6', 6, 2, 1704067383.971839, convert_to('{"statusUpdate":{"taskId":"01a2c419-2637-7acc-9596-59ab0bb8d7c6","contextId":"cleanup owed","status":{"state":"TASK_STATE_CANCELED","timestamp":"2024-01-01T00:03:03.971839Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-268f-727f-9188-1f8cd4c78052', 4, 2, 1704067381.876318, convert_to('{"statusUpdate":{"taskId":"01a2c419-268f-727f-9188-1f8cd4c78052","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2697-78bf-9507-9eb5f43bfacd","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","taskId":"01a2c419-268f-727f-9188-1f8cd4c78052","role":"ROLE_AGENT","parts":[{"text":"charge has the key c07e89ba-743d-5d59-9c6a-9b4f9b3d90db"}]},"timestamp":"2024-01-01T00:03:01.876318Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26b2-747a-8bc3-181fed44963e', 4, 2, 1704067381.924401, convert_to('{"statusUpdate":{"taskId":"01a2c419-26b2-747a-8bc3-181fed44963e","contextId":"killed in a step","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-26c7-7f8a-81c4-c56d95478d31","contextId":"killed in a step","taskId":"01a2c419-26b2-747a-8bc3-181fed44963e","role":"ROLE_AGENT","parts":[{"text":"charge has the key eefe1757-b499-5133-b0f7-4bd6e7f64a03"}]},"timestamp":"2024-01-01T00:03:01.924401Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26c3-7311-aabd-8d18efde2868', 3, 8, NULL, convert_to('{"record":{"key":["step","trip#1/flight",1,1],"at":1704067381.926037,"value":"flight before","began":1704067381.9259517,"ran":0.006}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26c3-7311-aabd-8d18efde2868', 4, 2, 1704067381.936177, convert_to('{"statusUpdate":{"taskId":"01a2c419-26c3-7311-aabd-8d18efde2868","contextId":"killed in a nested step","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-26d3-7b14-8cce-f137d0735246","contextId":"killed in a nested step","taskId":"01a2c419-26c3-7311-aabd-8d18efde2868","role":"ROLE_AGENT","parts":[{"text":"hotel has the key 564e68e6-ea3c-58d8-8190-26d3daacce64"}]},"timestamp":"2024-01-01T00:03:01.936177Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26d3-7853-80e8-4d0190f1f167', 3, 7, 1704067381.936265, convert_to('{"task":{"id":"01a2c419-26d3-7853-80e8-4d0190f1f167","contextId":"killed in a stream","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.935626Z"},"history":[{"messageId":"01a2c419-26ca-7401-aeb1-74c4b1724224","contextId":"killed in a stream","taskId":"01a2c419-26d3-7853-80e8-4d0190f1f167","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"stream"}}]}}
{"statusUpdate":{"taskId":"01a2c419-26d3-7853-80e8-4d0190f1f167","contextId":"killed in a stream","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.936265Z"}}}
{"artifactUpdate":{"taskId":"01a2c419-26d3-7853-80e8-4d0190f1f167","contextId":"killed in a stream","artifact":{"artifactId":"result","name":"result","parts":[{"text":"one, "}]}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26d3-7853-80e8-4d0190f1f167', 6, 4, NULL, convert_to('{"artifactUpdate":{"taskId":"01a2c419-26d3-7853-80e8-4d0190f1f167","contextId":"killed in a stream","artifact":{"artifactId":"result","parts":[{"text":"two before, "}]},"append":true}}
{"artifactUpdate":{"taskId":"01a2c419-26d3-7853-80e8-4d0190f1f167","contextId":"killed in a stream","artifact":{"artifactId":"result","parts":[{"text":"three before, "}]},"append":true}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26e4-7151-b8da-d25d33f97502', 2, 3, 1704067381.959308, convert_to('{"task":{"id":"01a2c419-26e4-7151-b8da-d25d33f97502","contextId":"killed in a step''s stream","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.952707Z"},"history":[{"messageId":"01a2c419-26d9-7e84-8354-9608b0ecc163","contextId":"killed in a step''s stream","taskId":"01a2c419-26e4-7151-b8da-d25d33f97502","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"stream_in_step"}}]}}
{"statusUpdate":{"taskId":"01a2c419-26e4-7151-b8da-d25d33f97502","contextId":"killed in a step''s stream","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.959308Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26f4-70fd-9a98-e5ae68e67df2', 1, 3, 1704067381.969412, convert_to('{"task":{"id":"01a2c419-26f4-70fd-9a98-e5ae68e67df2","contextId":"killed in a gather","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:01.969412Z"},"history":[{"messageId":"01a2c419-26f1-72de-8309-217910ababee","contextId":"killed in a gather","taskId":"01a2c419-26f4-70fd-9a98-e5ae68e67df2","role":"ROLE_USER","parts":[{"text":"kiwi"}],"metadata":{"skillId":"prices"}}]}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 7, 8, NULL, convert_to('{"note":[["delegate","child",1,1],{"status":"TASK_STATE_WORKING 2024-01-01 00:03:01.876318+00:00 01a2c419-2697-78bf-9507-9eb5f43bfacd","changed_at":1704067383.9064717,"position":"4","progress_id":"01a2c419-2697-78bf-9507-9eb5f43bfacd","has_webhook":false}]}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26f4-70fd-9a98-e5ae68e67df2', 4, 10, 1704067383.923698, convert_to('{"statusUpdate":{"taskId":"01a2c419-26f4-70fd-9a98-e5ae68e67df2","contextId":"killed in a gather","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:03.919857Z"}}}
{"statusUpdate":{"taskId":"01a2c419-26f4-70fd-9a98-e5ae68e67df2","contextId":"killed in a gather","status":{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2e97-7bd4-9e64-a8625fa8c004","contextId":"killed in a gather","taskId":"01a2c419-26f4-70fd-9a98-e5ae68e67df2","role":"ROLE_AGENT","parts":[{"text":"kiwi has the key 2b2edea4-2bde-5f42-9887-ad52533cc227"}]},"timestamp":"2024-01-01T00:03:03.923698Z"}}}
{"record":{"key":["step","price",3,1],"at":1704067383.9240203,"value":"lime before","began":1704067383.92379,"ran":0.004}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-261f-7b88-a285-4758ae7b1719', 7, 3, 1704067383.961988, convert_to('{"message":{"messageId":"01a2c419-2ea4-70ff-9f4b-e3d02a1c84d4","contextId":"answered","taskId":"01a2c419-261f-7b88-a285-4758ae7b1719","role":"ROLE_USER","parts":[{"text":"sent before"}]},"answers":"01a2c419-2625-75fc-9fc6-c5756623681b"}
{"statusUpdate":{"taskId":"01a2c419-261f-7b88-a285-4758ae7b1719","contextId":"answered","status":{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:03.961988Z"}}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-2ecc-7295-b4d1-0714e252b9ed', 1, 3, 1704067383.976779, convert_to('{"task":{"id":"01a2c419-2ecc-7295-b4d1-0714e252b9ed","contextId":"queued","status":{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:03.976779Z"},"history":[{"messageId":"01a2c419-2eca-7bfa-ba26-d908ffaad7bb","contextId":"queued","taskId":"01a2c419-2ecc-7295-b4d1-0714e252b9ed","role":"ROLE_USER","parts":[{"text":"go"}],"metadata":{"skillId":"plain"}}]}}', 'UTF8'));
INSERT INTO public.depute_log VALUES ('01a2c419-26f4-70fd-9a98-e5ae68e67df2', 5, 8, NULL, convert_to('{"record":{"key":["step","price",1,1],"at":1704067384.1242614,"value":"fig before","began":1704067383.9234579,"ran":0.205}}', 'UTF8'));
INSERT INTO public.depute_messages VALUES ('\x8f01eebb325e504e7349742d315fa9bd', '01a2c419-20c1-76bf-96d9-cdfc5b477c26');
INSERT INTO public.depute_messages VALUES ('\x9235e7699a5daf1bcf65ddaadd24e437', '01a2c419-2112-7323-b152-c33d6a8d7d08');
INSERT INTO public.depute_messages VALUES ('\x5ed4e1146b3ed6e2d3cccef0c7fca9b4', '01a2c419-2184-73ca-a11c-c0d595bcbe81');
INSERT INTO public.depute_messages VALUES ('\x5726325a21fa4915f0efdcc4b67e5ee0', '01a2c419-218b-725b-b13e-03a5c783bed9');
INSERT INTO public.depute_messages VALUES ('\xa4a3172c442daa935ede0f2ccea2d213', '01a2c419-21ca-7b93-b04b-6465df278279');
INSERT INTO public.depute_messages VALUES ('\xe41f54c066db0fe741cabf2e2d4e2522', '01a2c419-2230-7ae6-883f-6394aa766a35');
INSERT INTO public.depute_messages VALUES ('\x400452e82e2e4f38a4f58dc4f17b5701', '01a2c419-2261-7372-b852-d62c23a209f8');
INSERT INTO public.depute_messages VALUES ('\x3020a0d27976bd0c76544b5e306a247c', '01a2c419-2273-78f0-85f7-6f796406492f');
INSERT INTO public.depute_messages VALUES ('\x390c28b254b509c3f7ba1b1d6abef0b0', '01a2c419-2273-78f0-85f7-6f796406492f');
INSERT INTO public.depute_messages VALUES ('\x1617f0622dc2d6afc603f1065f4b80cf', '01a2c419-2299-7a4f-9a17-bdf380690981');
INSERT INTO public.depute_messages VALUES ('\xa7696ca99ec0169cd3704cba61e0c3c1', '01a2c419-22a8-7793-b096-b88d7809099f');
INSERT INTO public.depute_messages VALUES ('\x5a64deca31c043dceb52cabfc455915a', '01a2c419-22bb-76bd-9cc5-dac47678ab5f');
INSERT INTO public.depute_messages VALUES ('\x8bbeaa2c458607e7e17026fbd038acbe', '01a2c419-22bb-76bd-9cc5-dac47678ab5f');
INSERT INTO public.depute_messages VALUES ('\x44ac98d0c35f6c9c62509fe172f45216', '01a2c419-22bb-76bd-9cc5-dac47678ab5f');
INSERT INTO public.depute_messages VALUES ('\xb301aeafb8164d8f271759a0d06d108a', '01a2c419-22bb-76bd-9cc5-dac47678ab5f');
INSERT INTO public.depute_messages VALUES ('\xdd6070a8471e44fe88b6b0398514f1e7', '01a2c419-22bb-76bd-9cc5-dac47678ab5f');
INSERT INTO public.depute_messages VALUES ('\x92ada1f7f1b5c64c9a1c99c12074e370', '01a2c419-2337-7b2d-98d5-6079bcf659e4');
INSERT INTO public.depute_messages VALUES ('\x04e2ef4359addef77960fc5706f05e52', '01a2c419-233e-723d-a384-d1c5a8fa2dff');
INSERT INTO public.depute_messages VALUES ('\x0631dd253e2c6f802e23716c8353627e', '01a2c419-2350-7c4f-830e-3a9a9e992272');
INSERT INTO public.depute_messages VALUES ('\x9ea5ea186d146a88dff3e6874a7e29e2', '01a2c419-2367-7c3e-9790-9440c0d5efd1');
INSERT INTO public.depute_messages VALUES ('\x927920598dbd9a3dcab104d560ef6c73', '01a2c419-2367-7c3e-9790-9440c0d5efd1');
INSERT INTO public.depute_messages VALUES ('\xf005890b64551e8a58563f8083a5460e', '01a2c419-2389-719f-9615-9bf94e13a5cd');
INSERT INTO public.depute_messages VALUES ('\x014423834068a04cd9d2d9ec176f64a8', '01a2c419-2389-719f-9615-9bf94e13a5cd');
INSERT INTO public.depute_messages VALUES ('\x0b4b736e1ee7a99ca887c03de9a9e147', '01a2c419-23a5-7b6a-913c-4c5efb773f39');
INSERT INTO public.depute_messages VALUES ('\xccf5fcd8c8bd0ce4054223f654ac44bc', '01a2c419-23bf-7f59-8fd4-ca4f29cedc06');
INSERT INTO public.depute_messages VALUES ('\xd22272dc7caf487f44a017f8fc064a96', '01a2c419-23f9-71be-ae5d-05b73eba0d35');
INSERT INTO public.depute_messages VALUES ('\x3326de2a61ecb7dea938d277dd9710dc', '01a2c419-2424-7cf5-8292-7838f3a45790');
INSERT INTO public.depute_messages VALUES ('\x0a7052e26ac4c95a11ad5c919685558d', '01a2c419-2457-7d08-8d7e-f482d1a314b4');
INSERT INTO public.depute_messages VALUES ('\x3a1f0c66c2630a76c18f7195a15d8dbe', '01a2c419-2469-7fe2-b43d-160edabb8146');
INSERT INTO public.depute_messages VALUES ('\xfe0fabbc6600f8f55fc1e493930651a0', '01a2c419-2548-724c-836a-c1d83572fd00');
INSERT INTO public.depute_messages VALUES ('\x64ab1eb28b0692bbca8bee641019e9bc', '01a2c419-25ca-7e3e-a599-f3cdc0c268c5');
INSERT INTO public.depute_messages VALUES ('\xc5250ea8b6f18abf1f0ecd96c08ffa35', '01a2c419-25db-7729-a465-454d8ba67a83');
INSERT INTO public.depute_messages VALUES ('\xfe343f4feec6f473ad02f24383121a36', '01a2c419-25f1-77a0-9a73-4609b401fbde');
INSERT INTO public.depute_messages VALUES ('\xaecbfa00ea177a4374abb9b8e0f6df71', '01a2c419-261f-7b88-a285-4758ae7b1719');
INSERT INTO public.depute_messages VALUES ('\x65c3d3602338bddbc4f791d7e8ac2324', '01a2c419-2637-7acc-9596-59ab0bb8d7c6');
INSERT INTO public.depute_messages VALUES ('\x0fb71aabb0e38969b367871518df9a49', '01a2c419-2653-7d90-8a4f-996c19123ac2');
INSERT INTO public.depute_messages VALUES ('\x54da6a2c07c411e3ddfafd21546dab6a', '01a2c419-2678-729f-892b-b6a74f044a31');
INSERT INTO public.depute_messages VALUES ('\x319a95767935b00df6c75faaff0c2346', '01a2c419-268f-727f-9188-1f8cd4c78052');
INSERT INTO public.depute_messages VALUES ('\x83036efc59d07e8d0e7632cdb9ea3370', '01a2c419-26b2-747a-8bc3-181fed44963e');
INSERT INTO public.depute_messages VALUES ('\xb980d896d63d077534afcd7a7d23e10d', '01a2c419-26c3-7311-aabd-8d18efde2868');
INSERT INTO public.depute_messages VALUES ('\x0296e49b7efc2a513123cd9ee1855f6d', '01a2c419-26d3-7853-80e8-4d0190f1f167');
INSERT INTO public.depute_messages VALUES ('\x6f3a7bf5037fc39744cfb053583a74aa', '01a2c419-26e4-7151-b8da-d25d33f97502');
INSERT INTO public.depute_messages VALUES ('\xb6a64e1586506a078f6522fcfdd8e026', '01a2c419-26f4-70fd-9a98-e5ae68e67df2');
INSERT INTO public.depute_messages VALUES ('\x60a214d373a8aff6e41a61a77fd104ca', '01a2c419-261f-7b88-a285-4758ae7b1719');
INSERT INTO public.depute_messages VALUES ('\xaebcce690b72e098c3d8297dc9163cc5', '01a2c419-2ecc-7295-b4d1-0714e252b9ed');
INSERT INTO public.depute_schema VALUES (2);
INSERT INTO public.depute_secrets VALUES ('key check', '', 'hZ2ab3DYJMmfJFQ1yXhV6adoPxWrWKXtOV40OQ');
INSERT INTO public.depute_secrets VALUES ('586ef2f4-9193-5f50-a1a9-e01deb15b1cc', '01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 'YLxQSSqAuiIkr1RfzZnTJfzR0e6ErivRjvHSpjk4WZ-pN9Ce-LUOHmxlHJGCW5gpzMmgN83KILgGDQi90D-IM1z64Pe1ZdzaBMOeK_uT6XjqUCylXpw64-4Lqfk0Ho7u');
INSERT INTO public.depute_tasks VALUES ('01a2c419-20c1-76bf-96d9-cdfc5b477c26', 'Old', '', '', 'after an expired question', 'after_expiry', 6, 1704067260.454477, 9, 2, 0, 1704067200.3820422, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-213e-701b-89c9-166f2363b089","contextId":"after an expired question","taskId":"01a2c419-20c1-76bf-96d9-cdfc5b477c26","role":"ROLE_AGENT","parts":[{"text":"Ship it?"}]},"timestamp":"2024-01-01T00:01:00.454477Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2230-7ae6-883f-6394aa766a35', 'Old', '', '', 'question', 'question', 6, 1704067380.785843, 5, 1, 0, 1704067380.7488658, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2251-73dd-8b2e-af0b667a40ad","contextId":"question","taskId":"01a2c419-2230-7ae6-883f-6394aa766a35","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:00.785843Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2261-7372-b852-d62c23a209f8', 'Old', '', '', 'typed question', 'typed_question', 6, 1704067380.807668, 4, 1, 0, 1704067380.7978432, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2266-715b-ba41-f6cf10812393","contextId":"typed question","taskId":"01a2c419-2261-7372-b852-d62c23a209f8","role":"ROLE_AGENT","parts":[{"text":"Which order?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"properties":{"item":{"title":"Item","type":"string"},"count":{"default":1,"title":"Count","type":"integer"},"by":{"format":"date","title":"By","type":"string"}},"required":["item","by"],"title":"Order","type":"object"}}}},"timestamp":"2024-01-01T00:03:00.807668Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2112-7323-b152-c33d6a8d7d08', 'Old', '', '', 'after finished sleeps', 'sleeper', 2, 1704067200.463442, 7, 3, 0, 1704067200.4630728, NULL, 1704153720.4926646, convert_to('{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:00:00.463442Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2184-73ca-a11c-c0d595bcbe81', 'Old', '', '', 'ended', 'plain', 3, 1704067380.580516, 5, 1, 0, 1704067380.5768034, NULL, NULL, convert_to('{"state":"TASK_STATE_COMPLETED","timestamp":"2024-01-01T00:03:00.580516Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-218b-725b-b13e-03a5c783bed9', 'Old', '', '', 'webhook owed', 'plain', 3, 1704067380.6336, 5, 1, 0, 1704067380.5840158, NULL, NULL, convert_to('{"state":"TASK_STATE_COMPLETED","timestamp":"2024-01-01T00:03:00.633600Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-21ca-7b93-b04b-6465df278279', 'Old', '', '', 'webhook up to date', 'question', 6, 1704067380.660217, 5, 1, 0, 1704067380.647012, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-21d3-703b-b33c-e9948a3883a8","contextId":"webhook up to date","taskId":"01a2c419-21ca-7b93-b04b-6465df278279","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:00.660217Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2273-78f0-85f7-6f796406492f', 'Old', '', '', 'after a misfit', 'typed_question', 6, 1704067380.844148, 8, 2, 0, 1704067380.816421, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2289-7301-aa1e-8e3a4974a6b4","contextId":"after a misfit","taskId":"01a2c419-2273-78f0-85f7-6f796406492f","role":"ROLE_AGENT","parts":[{"text":"That answer does not fit. by: Field required"},{"text":"Which order?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"properties":{"item":{"title":"Item","type":"string"},"count":{"default":1,"title":"Count","type":"integer"},"by":{"format":"date","title":"By","type":"string"}},"required":["item","by"],"title":"Order","type":"object"}}}},"timestamp":"2024-01-01T00:03:00.844148Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2299-7a4f-9a17-bdf380690981', 'Old', '', '', 'timed question, answered', 'timed_question', 6, 1704067380.858129, 4, 1, 0, 1704067380.8540998, NULL, 1704153780.858129, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2299-7d45-ad12-a15cb49a6c22","contextId":"timed question, answered","taskId":"01a2c419-2299-7a4f-9a17-bdf380690981","role":"ROLE_AGENT","parts":[{"text":"Still there?"}]},"timestamp":"2024-01-01T00:03:00.858129Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-22a8-7793-b096-b88d7809099f', 'Old', '', '', 'timed question, left', 'timed_question', 6, 1704067380.875578, 4, 1, 0, 1704067380.8685606, NULL, 1704153780.875578, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-22a8-7495-b157-cc2be5a38d85","contextId":"timed question, left","taskId":"01a2c419-22a8-7793-b096-b88d7809099f","role":"ROLE_AGENT","parts":[{"text":"Still there?"}]},"timestamp":"2024-01-01T00:03:00.875578Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-22bb-76bd-9cc5-dac47678ab5f', 'Old', '', '', 'after answers', 'interview', 6, 1704067381.005372, 22, 5, 0, 1704067380.8875225, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-232d-7b87-8c81-650bae978d8d","contextId":"after answers","taskId":"01a2c419-22bb-76bd-9cc5-dac47678ab5f","role":"ROLE_AGENT","parts":[{"text":"Next number?"}],"metadata":{"urn:depute:schemas:v1":{"answer":{"type":"integer"}}}},"timestamp":"2024-01-01T00:03:01.005372Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2337-7b2d-98d5-6079bcf659e4', 'Old', '', '', 'sleep', 'sleeper', 2, 1704067381.01174, 3, 1, 0, 1704067381.0115016, NULL, 1704153781.0162058, convert_to('{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.011740Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-233e-723d-a384-d1c5a8fa2dff', 'Old', '', '', 'race, answered', 'race', 6, 1704067381.029563, 5, 1, 0, 1704067381.018697, NULL, 1704153781.0239725, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-233f-75a8-aa72-b49cb33a1387","contextId":"race, answered","taskId":"01a2c419-233e-723d-a384-d1c5a8fa2dff","role":"ROLE_AGENT","parts":[{"text":"Approve?"}]},"timestamp":"2024-01-01T00:03:01.029563Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2350-7c4f-830e-3a9a9e992272', 'Old', '', '', 'race, left', 'race', 6, 1704067381.048586, 5, 1, 0, 1704067381.0373292, NULL, 1704153781.0391665, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2351-7800-8d57-ba6644198d31","contextId":"race, left","taskId":"01a2c419-2350-7c4f-830e-3a9a9e992272","role":"ROLE_AGENT","parts":[{"text":"Approve?"}]},"timestamp":"2024-01-01T00:03:01.048586Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2367-7c3e-9790-9440c0d5efd1', 'Old', '', '', 'race won, at a question', 'race', 6, 1704067381.090791, 10, 2, 0, 1704067381.0596273, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2382-71dc-813e-28a7dc179384","contextId":"race won, at a question","taskId":"01a2c419-2367-7c3e-9790-9440c0d5efd1","role":"ROLE_AGENT","parts":[{"text":"Receipt?"}]},"timestamp":"2024-01-01T00:03:01.090791Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-23a5-7b6a-913c-4c5efb773f39', 'Old', '', '', 'first request', 'one_request', 8, 1704067381.137505, 5, 1, 0, 1704067381.1222467, NULL, NULL, convert_to('{"state":"TASK_STATE_AUTH_REQUIRED","message":{"messageId":"01a2c419-23b1-7d1e-9f16-bafb457b1a19","contextId":"first request","taskId":"01a2c419-23a5-7b6a-913c-4c5efb773f39","role":"ROLE_AGENT","parts":[{"text":"Open the calendar"}]},"timestamp":"2024-01-01T00:03:01.137505Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2389-719f-9615-9bf94e13a5cd', 'Old', '', '', 'race won, in a sleep', 'race', 2, 1704067381.111594, 9, 2, 0, 1704067381.0944736, NULL, 1704326581.132079, convert_to('{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.111594Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-23bf-7f59-8fd4-ca4f29cedc06', 'Old', '', '', 'second request', 'two_requests', 8, 1704067381.190548, 9, 2, 0, 1704067381.1475754, NULL, NULL, convert_to('{"state":"TASK_STATE_AUTH_REQUIRED","message":{"messageId":"01a2c419-23e6-7df9-8ae3-fbb462ea2b35","contextId":"second request","taskId":"01a2c419-23bf-7f59-8fd4-ca4f29cedc06","role":"ROLE_AGENT","parts":[{"text":"Open the mail"}]},"timestamp":"2024-01-01T00:03:01.190548Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2424-7cf5-8292-7838f3a45790', 'Old', '', '', '01a2c419-2424-79ea-b5b0-89cbccff97dc', 'question', 6, 1704067381.260728, 5, 1, 0, 1704067381.2492452, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-242c-7b25-be1c-c70afbd55f30","contextId":"01a2c419-2424-79ea-b5b0-89cbccff97dc","taskId":"01a2c419-2424-7cf5-8292-7838f3a45790","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:01.260728Z"}', 'UTF8'), true);
INSERT INTO public.depute_tasks VALUES ('01a2c419-23f9-71be-ae5d-05b73eba0d35', 'Old', '', '', 'child asking', 'parent', 6, 1704067381.291041, 9, 1, 0, 1704067381.2064807, NULL, 1704067386.2871113, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2443-7e32-b7d0-afd226b666d1","contextId":"child asking","taskId":"01a2c419-23f9-71be-ae5d-05b73eba0d35","role":"ROLE_AGENT","parts":[{"text":"Send it?"}]},"timestamp":"2024-01-01T00:03:01.291041Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-26d3-7853-80e8-4d0190f1f167', 'Old', '', '', 'killed in a stream', 'stream', 2, 1704067381.936265, 6, 1, 0, 1704067381.9356256, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586323.129793, convert_to('{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.936265Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-26e4-7151-b8da-d25d33f97502', 'Old', '', '', 'killed in a step''s stream', 'stream_in_step', 2, 1704067381.959308, 4, 1, 0, 1704067381.9527073, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586323.129793, convert_to('{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:01.959308Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2653-7d90-8a4f-996c19123ac2', 'Old', '', '', 'cleanup half done', 'booking', 5, 1704067381.831685, 8, 2, 0, 1704067381.8075109, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586323.129793, convert_to('{"state":"TASK_STATE_CANCELED","timestamp":"2024-01-01T00:03:01.831685Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-268f-727f-9188-1f8cd4c78052', 'Old', '', '', '01a2c419-268f-776e-b0b2-f448e1a7880c', 'charge', 2, 1704067381.876318, 4, 1, 0, 1704067381.8677876, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586323.129793, convert_to('{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2697-78bf-9507-9eb5f43bfacd","contextId":"01a2c419-268f-776e-b0b2-f448e1a7880c","taskId":"01a2c419-268f-727f-9188-1f8cd4c78052","role":"ROLE_AGENT","parts":[{"text":"charge has the key c07e89ba-743d-5d59-9c6a-9b4f9b3d90db"}]},"timestamp":"2024-01-01T00:03:01.876318Z"}', 'UTF8'), true);
INSERT INTO public.depute_tasks VALUES ('01a2c419-26b2-747a-8bc3-181fed44963e', 'Old', '', '', 'killed in a step', 'charge', 2, 1704067381.924401, 4, 1, 0, 1704067381.9033544, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586323.129793, convert_to('{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-26c7-7f8a-81c4-c56d95478d31","contextId":"killed in a step","taskId":"01a2c419-26b2-747a-8bc3-181fed44963e","role":"ROLE_AGENT","parts":[{"text":"charge has the key eefe1757-b499-5133-b0f7-4bd6e7f64a03"}]},"timestamp":"2024-01-01T00:03:01.924401Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-26c3-7311-aabd-8d18efde2868', 'Old', '', '', 'killed in a nested step', 'nested', 2, 1704067381.936177, 4, 1, 0, 1704067381.9200442, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586323.129793, convert_to('{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-26d3-7b14-8cce-f137d0735246","contextId":"killed in a nested step","taskId":"01a2c419-26c3-7311-aabd-8d18efde2868","role":"ROLE_AGENT","parts":[{"text":"hotel has the key 564e68e6-ea3c-58d8-8190-26d3daacce64"}]},"timestamp":"2024-01-01T00:03:01.936177Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2457-7d08-8d7e-f482d1a314b4', 'Old', '', '', 'branches', 'branches', 6, 1704067381.311424, 22, 1, 0, 1704067381.2996142, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-245f-7649-a2d9-a272cde48db0","contextId":"branches","taskId":"01a2c419-2457-7d08-8d7e-f482d1a314b4","role":"ROLE_AGENT","parts":[{"text":"Publish?"}]},"timestamp":"2024-01-01T00:03:01.311424Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-25db-7729-a465-454d8ba67a83', 'Old', '', '', 'chat', 'chat', 3, 1704067381.703635, 7, 1, 0, 1704067381.6880841, NULL, NULL, convert_to('{"state":"TASK_STATE_COMPLETED","timestamp":"2024-01-01T00:03:01.703635Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2469-7fe2-b43d-160edabb8146', 'Old', '', '', 'gather', 'prices', 6, 1704067381.531495, 7, 1, 0, 1704067381.3179178, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-253b-762b-b60f-b1e4b9cbc2e1","contextId":"gather","taskId":"01a2c419-2469-7fe2-b43d-160edabb8146","role":"ROLE_AGENT","parts":[{"text":"Buy?"}]},"timestamp":"2024-01-01T00:03:01.531495Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2678-729f-892b-b6a74f044a31', 'Old', '', '', 'child working', 'parent', 2, 1704067381.904934, 7, 1, 0, 1704067381.844877, NULL, 1704067384.9065435, convert_to('{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-26b4-7126-9d91-aab3865d6cbb","contextId":"child working","taskId":"01a2c419-2678-729f-892b-b6a74f044a31","role":"ROLE_AGENT","parts":[{"text":"charge has the key c07e89ba-743d-5d59-9c6a-9b4f9b3d90db"}]},"timestamp":"2024-01-01T00:03:01.904934Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-25f1-77a0-9a73-4609b401fbde', 'Old', '', '', 'chat', 'chat', 6, 1704067381.74873, 7, 1, 0, 1704067381.7101305, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-2610-7609-a177-10ecfea20180","contextId":"chat","taskId":"01a2c419-25f1-77a0-9a73-4609b401fbde","role":"ROLE_AGENT","parts":[{"text":"More?"}]},"timestamp":"2024-01-01T00:03:01.748730Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2548-724c-836a-c1d83572fd00', 'Old', '', '', 'values', 'values', 6, 1704067381.659104, 9, 1, 0, 1704067381.5415015, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-25ba-717a-bee5-bd0706a1a855","contextId":"values","taskId":"01a2c419-2548-724c-836a-c1d83572fd00","role":"ROLE_AGENT","parts":[{"text":"Go on?"}]},"timestamp":"2024-01-01T00:03:01.659104Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-25ca-7e3e-a599-f3cdc0c268c5', 'Old', '', '', 'typed input', 'typed_input', 6, 1704067381.675657, 4, 1, 0, 1704067381.6710176, NULL, NULL, convert_to('{"state":"TASK_STATE_INPUT_REQUIRED","message":{"messageId":"01a2c419-25ca-73ec-ad4d-e87defa3515b","contextId":"typed input","taskId":"01a2c419-25ca-7e3e-a599-f3cdc0c268c5","role":"ROLE_AGENT","parts":[{"text":"Confirm?"}]},"timestamp":"2024-01-01T00:03:01.675657Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-261f-7b88-a285-4758ae7b1719', 'Old', '', '', 'answered', 'question', 2, 1704067383.961988, 7, 1, 0, 1704067381.7561212, NULL, 1704067378.9621384, convert_to('{"state":"TASK_STATE_WORKING","timestamp":"2024-01-01T00:03:03.961988Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2637-7acc-9596-59ab0bb8d7c6', 'Old', '', '', 'cleanup owed', 'booking', 5, 1704067383.971839, 6, 1, 0, 1704067381.7799056, NULL, 1704067378.9719687, convert_to('{"state":"TASK_STATE_CANCELED","timestamp":"2024-01-01T00:03:03.971839Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-2ecc-7295-b4d1-0714e252b9ed', 'Old', '', '', 'queued', 'plain', 1, 1704067383.976779, 1, 1, 0, 1704067383.9767787, NULL, 1704067378.9767787, convert_to('{"state":"TASK_STATE_SUBMITTED","timestamp":"2024-01-01T00:03:03.976779Z"}', 'UTF8'), false);
INSERT INTO public.depute_tasks VALUES ('01a2c419-26f4-70fd-9a98-e5ae68e67df2', 'Old', '', '', 'killed in a gather', 'prices', 2, 1704067383.923698, 5, 2, 0, 1704067381.9694123, '01a2c419-1f51-7504-aabb-731bb2f80c9d', 1798586324.384364, convert_to('{"state":"TASK_STATE_WORKING","message":{"messageId":"01a2c419-2e97-7bd4-9e64-a8625fa8c004","contextId":"killed in a gather","taskId":"01a2c419-26f4-70fd-9a98-e5ae68e67df2","role":"ROLE_AGENT","parts":[{"text":"kiwi has the key 2b2edea4-2bde-5f42-9887-ad52533cc227"}]},"timestamp":"2024-01-01T00:03:03.923698Z"}', 'UTF8'), false);
INSERT INTO public.depute_webhooks VALUES ('01a2c419-21cb-724c-8db5-d71aaf4b48f9', '01a2c419-21ca-7b93-b04b-6465df278279', '01a2c419-21cb-73f8-a2f8-fee22ed5e317', 0, 'Old', '1.0', 'http://inbox.localhost', 1, 5, 5, 1, NULL, NULL, 0, NULL, NULL, 'RpkkWPfQgyoi4MXvxzZewfQPPxzQtqSODDzZFDPYQgEpsHybJECq-yo_7TU8BkBIt4IAhjnbv7Q8WkcmO8zwSPVxf0dniR6JkiK2chop3lL2iXMaW3R5hVGkkilTQ8dWBkV1dLE-NZX-JOztgIAicmMZ6dP_awBAPVIVnn_EnhNVwJNqOsd3wkfxzIqgBjoDjqu760T2RjiPNVz-eOAX4OPIV57GbQpWecjxaC9xJV_fQmGSwyA', convert_to('[{"at":1704067380.666,"status":200,"outcome":"HTTP 200"},{"at":1704067380.682,"status":200,"outcome":"HTTP 200"},{"at":1704067380.698,"status":200,"outcome":"HTTP 200"}]', 'UTF8'));
INSERT INTO public.depute_webhooks VALUES ('01a2c419-218c-726d-af74-b810f2f9ba1c', '01a2c419-218b-725b-b13e-03a5c783bed9', '01a2c419-218c-71d2-9347-e595e05fb87f', 0, 'Old', '1.0', 'http://inbox.localhost', 1, 0, 2, 3, NULL, 1704067389.0504527, 3, 1704067380.606103, NULL, '2J0F7PTjwgSXW0FqcqzL-ng59qnsBcGC2IwDgMJFmVZt_pilVnkkN_iz-7dDPQkHH7Veati4dk1Izt_S8wdT1KucMZUCmBbDNTJ3YIBVAEznZs9KK-u4wrFiQs2F5Hj6tzn-EDzwnwnVPRIiMwoHAxWBuFS3jhiYhDlhdPBHiPLdijDSwEEEe4xIABcZ-Se3CUNQT1PENe12I8g7CPEsdjzqbrR45yNjd362_CQuAVxcjQ5PbSc0Bg', convert_to('[{"at":1704067380.606,"status":503,"outcome":"HTTP 503"},{"at":1704067381.96,"status":503,"outcome":"HTTP 503"},{"at":1704067384.133,"status":503,"outcome":"HTTP 503"}]', 'UTF8'));
ALTER TABLE ONLY public.depute_counts
    ADD CONSTRAINT depute_counts_pkey PRIMARY KEY (agent, state, tenant, caller, shard);
ALTER TABLE ONLY public.depute_log
    ADD CONSTRAINT depute_log_pkey PRIMARY KEY (task_id, seq);
ALTER TABLE ONLY public.depute_messages
    ADD CONSTRAINT depute_messages_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.depute_secrets
    ADD CONSTRAINT depute_secrets_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.depute_shelf
    ADD CONSTRAINT depute_shelf_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.depute_tasks
    ADD CONSTRAINT depute_tasks_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.depute_webhooks
    ADD CONSTRAINT depute_webhooks_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.depute_webhooks
    ADD CONSTRAINT depute_webhooks_task_id_slot_key UNIQUE (task_id, slot);
CREATE INDEX depute_messages_by_task ON public.depute_messages USING btree (task_id);
CREATE INDEX depute_secrets_by_task ON public.depute_secrets USING btree (task_id);
CREATE INDEX depute_shelf_by_expiry ON public.depute_shelf USING btree (expires) WHERE (expires IS NOT NULL);
CREATE INDEX depute_tasks_by_context ON public.depute_tasks USING btree ("left"(context_id, 100), created_at);
CREATE INDEX depute_tasks_by_due ON public.depute_tasks USING btree (agent, due) WHERE (due IS NOT NULL);
CREATE INDEX depute_tasks_by_status ON public.depute_tasks USING btree (agent, tenant, caller, state, status_at, id);
CREATE INDEX depute_webhooks_by_due ON public.depute_webhooks USING btree (agent, due) WHERE (due IS NOT NULL);
