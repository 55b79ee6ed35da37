//! The ways in which people spell a secret, and the ordinary values that look like one.

use stallcheck::secrets::Secrets;

/// Words are parted by `|`, and SECRET stands for each of `VALUES`.
const SPELLINGS: [&str; 37] = [
    "--token|SECRET",
    "--hf_token=SECRET",
    "--wandb-api-key|SECRET",
    "--apiKey|SECRET",
    "--secret_id|SECRET",
    "--comet_api|SECRET",
    "--aws_access_key_id|SECRET",
    "--db-pass|SECRET",
    "WANDB_API_KEY=SECRET",
    "+logger.wandb.api_key=SECRET",
    "LOGGER.API_KEY|SECRET",
    "--opts|db.password|SECRET",
    r#"--config|{"lr": 0.1, "api_key": "SECRET"}"#,
    r#"--config={"db":{"password":"SECRET"}}"#,
    r#"sh|-c|python x.py --config "{\"api_key\": \"SECRET\"}""#,
    "logger={project:demo,api_key:SECRET}",
    "--extra|{'client_secret': 'SECRET', 'epochs': 3}",
    "--header|Authorization: Bearer SECRET",
    "-H|Authorization: Basic SECRET",
    "--header=X-Api-Key: SECRET",
    "-H|Cookie: theme=dark; session=SECRET",
    "--user|anna:SECRET",
    "-u|anna@example.org:SECRET",
    "--notify|https://hooks.example.org/services/T01/B02/SECRET",
    "--notify|https://chat.example.org/api/webhooks/1234/SECRET",
    "--slack_webhook|https://example.org/SECRET",
    "--db|postgres://anna:SECRET@db.example.org/runs",
    "--db|postgres://anna:a/SECRET@db.example.org/runs",
    "--db|postgres://anna:SECRET/a@b@db.example.org/runs",
    "--data|https://example.org/data.tar?signature=SECRET",
    "--storage|AccountName=demo;AccountKey=SECRET;",
    "sh|-c|HF_TOKEN='SECRET' python train.py",
    "sh|-c|python train.py --password SECRET --lr 1",
    "--password|two SECRET",
    "sh|-c|sshpass -p SECRET scp a b",
    "sh|-c|docker login -u anna -p SECRET",
    "python|-c|get(url, auth=('anna', 'SECRET'))",
];
const VALUES: [&str; 3] = ["sunshine", "Zq8xT2mP9w", "4f9c1d7be03a"];

const ORDINARY: [&str; 23] = [
    "--image_key|image",
    "--key|pixel_values",
    "--monitor_key=val/loss",
    "--keys|inputIds,labels",
    "--pad_token|<pad>",
    "--mask-token|[MASK]",
    "--instance_token|sks",
    "--max-tokens|4096",
    "--tokenizer=bert-base",
    "--use_auth_token|True",
    "--use_auth_token|--epochs|3",
    "--token_file|/run/secrets/hub",
    "--secret_dim|128",
    "--first_pass|fast",
    "--user|anna",
    "sh|-c|ssh -p 2222 login.example.org ls && mkdir -p runs",
    "--revision|0123456789abcdef0123456789abcdef01234567",
    "--run_id=0123456789abcdef0123456789abcdef",
    "--model|/data/snapshots/0123456789abcdef0123456789abcdef01234567/model.pt",
    "--model|microsoft/BiomedNLP/PubMedBert2Large",
    "--data|hf://datasets/me/photos@main",
    r#"--config|{"label_key": "label", "lr": 0.1}"#,
    "python|-u|train_token.py|photos",
];

fn words(line: &str) -> Vec<String> {
    line.split('|').map(String::from).collect()
}

#[test]
fn a_secret_goes_from_the_command_and_from_output_that_repeats_it() {
    for (spelling, value) in SPELLINGS.iter().flat_map(|spelling| VALUES.map(|value| (spelling, value))) {
        let command = words(&spelling.replace("SECRET", value));
        let secrets = Secrets::of(&command, std::iter::empty());
        for shown in [secrets.hide_in_command(&command).join(" "), secrets.hide(&command.join(" "))] {
            assert!(!shown.contains(value) && shown.contains("***"), "{spelling} gave {shown}");
        }
    }
}

#[test]
fn ordinary_values_stay_readable() {
    for line in ORDINARY {
        let command: Vec<String> = words(line);
        let secrets = Secrets::of(&command, std::iter::empty());
        assert_eq!(secrets.hide_in_command(&command), command);
        assert_eq!(secrets.hide(&command.join(" ")), command.join(" "));
    }
    for line in ["KeyError: 'image'", "the password is wrong", "Unexpected key: layer4.0.conv1.weight"] {
        assert_eq!(Secrets::default().hide(line), line);
    }
}

#[test]
fn a_value_that_looks_like_a_key_goes_under_any_name() {
    let keys = ["0f3a9c1d7be04a5566778899aabbccddeeff0011", "R7kQ2xVb9LmZ4tYp8WcN3sHd", "hf_abcdefghijklmnopqrstuvwx"];
    for key in keys {
        assert_eq!(Secrets::default().hide_in_command(&words(&format!("--wandb|{key}"))), ["--wandb", "***"]);
        assert_eq!(Secrets::default().hide(&format!("login failed for '{key}'")), "login failed for '***'");
    }
    assert_eq!(Secrets::default().hide("--my_key Zq8xT2mP9w"), "--my_key ***");
}

#[test]
fn only_the_secret_goes_from_what_a_script_prints() {
    let environment = [("DB_PASSWORD", "sunshine1"), ("PWD", "/data/photos"), ("SORT_KEY", "timestamp")];
    let secrets = Secrets::of(&[], environment.into_iter().map(|(name, value)| (name.into(), value.into())));
    for (printed, shown) in [
        ("Namespace(api_key='abcd', lr=0.1)", "Namespace(api_key='***', lr=0.1)"),
        ("{api_key:abcd,lr:0.1}", "{api_key:***,lr:0.1}"),
        ("['train.py', '--token', 'abcd', '--lr']", "['train.py', '--token', '***', '--lr']"),
        ("  password: abcd", "  password: ***"),
        ("sunshine1 is wrong for /data/photos by timestamp", "*** is wrong for /data/photos by timestamp"),
    ] {
        assert_eq!(secrets.hide(printed), shown);
    }
}

#[test]
fn a_secret_in_printed_settings_is_hidden_however_they_are_laid_out() {
    let lines = [
        ("| db_password        | Zq8madeup3 |", "| db_password        | *** |"),
        ("|lr|0.1|password|sunshine|", "|lr|0.1|password|***"),
        ("│ api_key    │ Zq8madeup4 │", "│ api_key    │ *** │"),
        ("password ............ sunshine", "password ............ ***"),
        ("password............: sunshine", "password............: ***"),
        ("('password', 'sunshine'), ('lr', 0.1)", "('password', '***'), ('lr', 0.1)"),
        ("password\tsunshine", "password\t***"),
        ("INFO  password    sunshine    str", "INFO  password    ***    str"),
        ("  password sunshine", "  password ***"),
        ("{'password': b'sunshine'}", "{'password': b'***'}"),
        ("password=SecretStr('sunshine')", "password=SecretStr('***')"),
        (r#"password: str = "sunshine""#, r#"password: str = "***""#),
        (r#"os.environ["API_KEY"] = "sunshine""#, r#"os.environ["API_KEY"] = "***""#),
        ("<password>sunshine</password>", "<password>***</password>"),
        ("WANDB_API_KEY is Zq8madeup4.", "WANDB_API_KEY is ***."),
        ("- name: DB_PASSWORD\n  value: Zq8madeup4", "- name: DB_PASSWORD\n  value: ***"),
        ("user,password\nanna,Zq8madeup4", "user,password\nanna,***"),
        ("token -> Zq8madeup5", "token -> ***"),
        (r#"connect("db", "me", "Zq8madeup12")"#, r#"connect("db", "me", "***")"#),
    ];
    for (line, hidden) in lines {
        assert_eq!(Secrets::default().hide(line), hidden);
    }
    for line in ["the password was wrong", "| pad_token | <pad> |", "| key | image |", "max_tokens ...... 4096"] {
        assert_eq!(Secrets::default().hide(line), line);
    }
}
