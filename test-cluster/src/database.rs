//! MariaDB and slurmdbd, for a loopback cluster that has [`Setup::accounting`](crate::Setup::accounting).

use crate::{Cluster, Hosts, ROOT, slurm_has_plugin};

impl Cluster {
    /// Whether both are installed, as they are in the images of `make test-matrix`.
    pub fn can_have_database(&self) -> bool {
        slurm_has_plugin("accounting_storage_mysql.so")
            && self
                .admin("command -v slurmdbd && command -v mariadbd")
                .success
    }

    /// Before the controller starts.
    pub fn start_database(&self) {
        self.admin(&format!(
            "set -e; mariadb-install-db --no-defaults --user=root --datadir={ROOT}/database --innodb-log-file-size=16M
             install -m 600 -o daemon /dev/stdin {ROOT}/slurmdbd.conf <<END
DbdHost=localhost
SlurmUser=daemon
PidFile={ROOT}/state/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
END"
        ))
        .ok();
        // Only the cluster's own network can reach it, so it needs no users.
        self.spawn(
            "mariadb",
            &format!(
                "mariadbd --no-defaults --user=root --datadir={ROOT}/database --socket={ROOT}/database/socket \
                 --skip-grant-tables --bind-address=127.0.0.1 --innodb-log-file-size=16M --innodb-use-native-aio=0"
            ),
        );
        self.wait_with("mariadb", "ss -Htl sport = 3306");
        // Some of MariaDB's client libraries lose their settings in slurmdbd's own way to make it.
        self.admin(&format!("mariadb --no-defaults --socket={ROOT}/database/socket -e 'create database slurm_acct_db'")).ok();
        self.spawn("slurmdbd", "slurmdbd -D");
        self.wait_with("slurmdbd", "ss -Htl sport = 6819");
        self.admin("sacctmgr -iQ add cluster test").ok();
    }
}
